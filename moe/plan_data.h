// What a Plan holds.

#ifndef WEFT_MOE_PLAN_DATA_H_
#define WEFT_MOE_PLAN_DATA_H_

#include <cstdint>
#include <vector>

#include "weft/moe/plan.h"
#include "weft/moe/plan/routes.h"

namespace weft::moe {

struct Plan::Data {
  // Tells this rank's Dispatcher from all others in the process. Zero for none.
  int64_t maker = 0;
  // The same on every rank, and different for each plan on the group.
  int64_t number = 0;
  int64_t top_k = 0;
  std::vector<int32_t> ids;
  Routes routes = {.stages = {{}}, .offsets = {0}};
};

}  // namespace weft::moe

#endif  // WEFT_MOE_PLAN_DATA_H_
