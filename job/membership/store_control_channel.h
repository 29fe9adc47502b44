// A group's control channel over the job's store. Members post notices that all
// of them watch, and the membership adds deaths. A notice is deleted as soon as
// it is set, so groups leave no keys behind.

#ifndef WEFT_JOB_MEMBERSHIP_STORE_CONTROL_CHANNEL_H_
#define WEFT_JOB_MEMBERSHIP_STORE_CONTROL_CHANNEL_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/job/membership/membership.h"
#include "weft/process_group/control_channel.h"
#include "weft/process_group/member.h"

namespace weft {

struct GroupIdentity {
  std::string id;  // The same on every member, and on no other group.
  std::string name;
  std::vector<Member> members;
  int rank = 0;
  // The world, or what Shrink has made of it. Its failure is the job's.
  bool is_main = false;
};

// A member hears only the notices posted after this has returned, so call it
// before the group's first rendezvous.
absl::StatusOr<std::shared_ptr<ControlChannel>> CreateStoreControlChannel(
    std::shared_ptr<Membership> membership, GroupIdentity group);

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_STORE_CONTROL_CHANNEL_H_
