// Makes a Plan, in a few small collectives on host memory.

#ifndef WEFT_MOE_PLAN_PLANNER_H_
#define WEFT_MOE_PLAN_PLANNER_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "weft/moe/options.h"
#include "weft/moe/plan.h"
#include "weft/process_group/process_group.h"

namespace weft::moe {

// Never the same twice in a process, and never zero.
int64_t NextSerial();

// After an error, the other ranks have yet to be told of it.
absl::StatusOr<Plan> NegotiatePlan(ProcessGroup& group, const Tensor& ids,
                                   const Experts& experts, int64_t maker,
                                   const RunOptions& options);

}  // namespace weft::moe

#endif  // WEFT_MOE_PLAN_PLANNER_H_
