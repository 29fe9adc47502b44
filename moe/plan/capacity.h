// Which tokens an expert's capacity drops, on checked values in host memory.
// routing.h and plan.h have the contracts.

#ifndef WEFT_MOE_PLAN_CAPACITY_H_
#define WEFT_MOE_PLAN_CAPACITY_H_

#include <cstdint>
#include <vector>

namespace weft::moe {

// Cuts down `counts`, indexed by rank * experts + expert, to each expert's
// `room`. Lower ranks are served first.
void Limit(std::vector<int64_t>& counts, std::vector<int64_t> room);

// The same under CapacityRule::kFair. The rows that do not divide evenly go,
// one each, to consecutive ranks among those that want more. The first of those
// is chosen by the expert's number in the group, which starts at
// `first_expert`.
void LimitFairly(std::vector<int64_t>& counts, const std::vector<int64_t>& room,
                 int64_t first_expert);

// Drops all but the first `room[e]` of the ids that name expert e.
void Prune(std::vector<int32_t>& ids, std::vector<int64_t> room);

}  // namespace weft::moe

#endif  // WEFT_MOE_PLAN_CAPACITY_H_
