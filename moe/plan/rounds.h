// Cuts a plan of one hop into rounds, each with a run of every rank's tokens.
//
// Between ranks that share memory, an exchange costs little but its accesses to
// main memory. A round's rows are few enough to stay in cache from the kernel
// that writes them to the one that reads them.

#ifndef WEFT_MOE_PLAN_ROUNDS_H_
#define WEFT_MOE_PLAN_ROUNDS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/moe/plan/routes.h"
#include "weft/process_group/process_group.h"

namespace weft::moe {

struct Round {
  int64_t first_token = 0;
  // The first stage for those tokens alone, with onward rows counted from 0.
  Stage stage;
  // For each rank, the first row of the second stage that it sends here.
  std::vector<int64_t> first_arrivals;
};

// How many rounds this rank would like for rows of that size; 0 if the plan or
// the group is not one for rounds. All ranks then take the most, unless one has
// 0.
int64_t CountRounds(const ProcessGroup& group, const Routes& routes,
                    int64_t row_bytes);

// A collective.
absl::StatusOr<std::vector<Round>> CutIntoRounds(ProcessGroup& group,
                                                 const Routes& routes,
                                                 int64_t top_k, int64_t count,
                                                 const CallOptions& options);

}  // namespace weft::moe

#endif  // WEFT_MOE_PLAN_ROUNDS_H_
