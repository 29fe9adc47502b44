// One call's passage of rows along a plan's routes: a kernel for each stage,
// and an exchange between one stage and the next.
//
// Every rank makes the same calls, on arguments that they have agreed on. All
// tensors are matrices that the workspace's kernels can reach. On an
// accelerator the work is only queued.

#ifndef WEFT_MOE_DISPATCH_OPERATION_H_
#define WEFT_MOE_DISPATCH_OPERATION_H_

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/moe/plan.h"
#include "weft/moe/plan/rounds.h"
#include "weft/moe/workspace.h"
#include "weft/process_group/process_group.h"

namespace weft::moe {

class DispatchOperation {
 public:
  // A tensor for each stage, with a row for each of its tokens.
  using Staged = std::vector<Tensor>;

  DispatchOperation(ProcessGroup& group, Plan plan,
                    std::unique_ptr<Workspace> workspace,
                    std::optional<absl::Duration> timeout)
      : group_(group),
        plan_(std::move(plan)),
        workspace_(std::move(workspace)),
        timeout_(timeout) {}

  // Waits for what is queued.
  ~DispatchOperation();

  Workspace& workspace() { return *workspace_; }

  // Puts the plan where the kernels can read it. Comes before the steps below.
  absl::Status Start();

  // See rounds.h. Only Deliver and Collect go in rounds.
  int64_t CountRounds(int64_t row_bytes) const;
  absl::Status CutIntoRounds(int64_t count);

  // Takes a row for each token to every rank on its way.
  absl::StatusOr<Staged> Spread(const Tensor& tokens) {
    return Spread(tokens, nullptr);
  }

  // Likewise, but fills `experts` with them and with the padding.
  absl::Status Deliver(const Tensor& tokens, const Tensor& experts);

  // Sums the rows of `experts` into `out`, a row for each token. `weights` is
  // empty, or has been spread.
  absl::Status Collect(const Tensor& experts, const Staged& weights,
                       const Tensor& out, bool narrow_partials);

  // The gradients of Collect, given that of its output.
  absl::Status Differentiate(const Tensor& gradient, const Tensor& experts,
                             const Tensor& weights,
                             const Tensor& expert_gradients,
                             const Tensor& weight_gradients);

  // Whether all that was queued is done, and the wait for that. Both come after
  // the workspace's Finish(), and return any error in that work.
  absl::StatusOr<bool> IsDone();
  absl::Status Wait();

 private:
  using Counts = std::vector<int64_t>;

  absl::StatusOr<Staged> Spread(const Tensor& tokens, const Tensor* experts);

  absl::Status DeliverRound(const Round& round, const Tensor& tokens,
                            const Tensor& experts);
  absl::Status CollectRound(const Round& round, const Tensor& experts,
                            const Staged& weights, const Tensor& out,
                            DType partial);

  // The second stage's index map for what `rank` sends here in a round.
  IndexMap Arrivals(const Round& round, int rank) const;

  absl::Status ClearPadding(const Tensor& experts);
  absl::StatusOr<Tensor> Exchange(const Tensor& rows, const Counts& sends,
                                  const Counts& receives);

  ProcessGroup& group_;
  const Plan plan_;
  const std::unique_ptr<Workspace> workspace_;
  const std::optional<absl::Duration> timeout_;
  std::vector<IndexMap> maps_;  // For each stage.
  IndexMap padding_;
  std::vector<Round> rounds_;  // Empty if all goes at once.
  std::vector<Work> exchanges_;
};

}  // namespace weft::moe

#endif  // WEFT_MOE_DISPATCH_OPERATION_H_
