// Who a rank is, and where it runs.

#ifndef WEFT_PROCESS_GROUP_MEMBER_H_
#define WEFT_PROCESS_GROUP_MEMBER_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/types/span.h"

namespace weft {

struct Member {
  int job_rank = 0;  // Its rank in the job's world group.
  int64_t pid = 0;
  std::string host;
  std::string cluster;
  // The lowest rank of the group that this one can share memory with. Names do
  // not settle that: containers on different machines may have the same one.
  int host_id = 0;
};

// For errors: "rank 2 (node-b, pid 8812)", with the job rank too if it differs.
// Only "rank 2" if nothing else is known.
std::string Describe(const Member& member, int rank);
inline std::string Describe(absl::Span<const Member> members, int rank) {
  return Describe(members[static_cast<size_t>(rank)], rank);
}

// For errors: "rank 2", "ranks 2, 5 and 7". A long list is cut short.
std::string ListRanks(absl::Span<const int> ranks);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_MEMBER_H_
