// A ProcessGroup on a communicator alone, for a ring whose ranks have no other
// way to reach each other.
//
// What a group says over the host goes through the device here. So its calls
// have the usual checks and deadlines, but the host waits for each, a deadline
// cannot say which rank is absent, and there are no sends.

#ifndef WEFT_PROCESS_GROUP_CCL_RING_GROUP_H_
#define WEFT_PROCESS_GROUP_CCL_RING_GROUP_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/process_group/ccl/communicator.h"
#include "weft/process_group/process_group.h"

namespace weft::ccl {

// It does not communicate. The communicator stays usable after the group,
// unless a failure had to abort it.
absl::StatusOr<std::unique_ptr<ProcessGroup>> CreateRingGroup(
    const std::shared_ptr<Communicator>& comm, absl::Duration timeout);

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_RING_GROUP_H_
