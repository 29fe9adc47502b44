// Sends tokens to their experts on any group, and sums what the experts make of
// them.
//
//   moe::Dispatcher dispatcher(group);
//   WEFT_ASSIGN_OR_RETURN(const moe::Dispatched in,
//                         dispatcher.Dispatch(tokens, ids, {.count = 256}));
//   const Tensor outputs = RunExperts(in.rows, in.counts);
//   WEFT_ASSIGN_OR_RETURN(const Tensor sums,
//                         dispatcher.Combine(outputs, weights, in.plan));
//
// Every call but Wait and Trim is collective. The last dimension of a tensor is
// its row, and results are matrices. A rank with no tokens passes tensors with
// no rows. If one rank's arguments are wrong, or the ranks disagree, all get an
// error that says how.
//
// A call's tensors are on one device, except that ids may be on the host. There
// a call is done on return. On an accelerator it is queued on the stream, after
// one wait for the ids if it makes a plan; Wait() then says how it ended.
//
// Results that the caller does not supply come from a pool, which uses their
// memory again once they are dropped. They may outlive the dispatcher.
//
// One thread uses a dispatcher at a time, and nothing else makes collectives on
// its group during a call. docs/moe.md has the full contract.

#ifndef WEFT_MOE_DISPATCHER_H_
#define WEFT_MOE_DISPATCHER_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/moe/options.h"
#include "weft/moe/plan.h"
#include "weft/process_group/process_group.h"
#include "weft/tensor/tensor.h"

namespace weft::moe {

// Each `out` below is a buffer for a result to lie at the front of. It has the
// result's dtype and enough elements, and overlaps no other argument.

struct DispatchOptions {
  // A row for each token that travels with it, such as the scales of FP8.
  std::optional<Tensor> scales = std::nullopt;
  std::optional<Tensor> out = std::nullopt;
  std::optional<Tensor> scales_out = std::nullopt;
  RunOptions run = {};
};

struct Dispatched {
  Tensor rows;    // [plan.rows(), hidden], grouped by local expert.
  Tensor scales;  // In the same order, if there are any.
  absl::Span<const int64_t> counts;  // plan.counts()
  Plan plan;
};

struct CombineOptions {
  // Partial sums travel in the rows' own dtype rather than in float32. For 16
  // bits that halves the traffic, and rounds once for each hop and at the end.
  bool narrow_partials = false;
  std::optional<Tensor> out = std::nullopt;
  RunOptions run = {};
};

struct GradientOptions {
  std::optional<Tensor> out = std::nullopt;
  std::optional<Tensor> weights_out = std::nullopt;
  RunOptions run = {};
};

struct CombineGradients {
  Tensor expert_outputs;  // Zeros in the padding.
  Tensor weights;         // Zeros in dropped slots.
};

class Dispatcher {
 public:
  // `group` must outlive it.
  explicit Dispatcher(ProcessGroup& group);

  // Waits for what is queued, and frees the memory kept for results.
  ~Dispatcher();

  // `ids` is int32 or int64, [tokens, top_k], with -1 in a slot to drop.
  absl::StatusOr<Plan> MakePlan(const Tensor& ids, const Experts& experts,
                                const RunOptions& options = {});

  // Gives each expert a copy of the token for each slot that names it. Tokens
  // may have any dtype.
  absl::StatusOr<Dispatched> Dispatch(const Tensor& tokens, const Plan& plan,
                                      const DispatchOptions& options = {});

  // MakePlan, and then Dispatch.
  absl::StatusOr<Dispatched> Dispatch(const Tensor& tokens, const Tensor& ids,
                                      const Experts& experts,
                                      const DispatchOptions& options = {});

  // For each of this rank's tokens, the sum over its slots of the weight times
  // the expert's output. The outputs are float32, float16 or bfloat16, laid out
  // as the dispatched rows, and of any width. `weights` is float32, with the
  // shape of the ids. Sums are kept in float32 and rounded once, to the same
  // bits on every run.
  absl::StatusOr<Tensor> Combine(const Tensor& expert_outputs,
                                 const Tensor& weights, const Plan& plan,
                                 const CombineOptions& options = {});

  // The gradient of the tokens, given that of the dispatched rows: Combine with
  // weights of one.
  absl::StatusOr<Tensor> DispatchBackward(const Tensor& gradient,
                                          const Plan& plan,
                                          const CombineOptions& options = {});

  // The gradients of Combine's arguments, given that of its result.
  absl::StatusOr<CombineGradients> CombineBackward(
      const Tensor& gradient, const Tensor& expert_outputs,
      const Tensor& weights, const Plan& plan,
      const GradientOptions& options = {});

  // Blocks until the calls queued on accelerators are done, and returns the
  // first error among them. Without it, a later call returns that error.
  absl::Status Wait();

  // Frees the memory that is kept for reuse on the devices that it has used.
  void Trim();

 private:
  class Impl;

  const std::unique_ptr<Impl> impl_;
};

}  // namespace weft::moe

#endif  // WEFT_MOE_DISPATCHER_H_
