#include "weft/moe/dispatcher.h"

#include <algorithm>
#include <deque>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/moe/arguments.h"
#include "weft/moe/dispatch_operation.h"
#include "weft/moe/plan/call_signature.h"
#include "weft/moe/plan/planner.h"
#include "weft/moe/plan_data.h"
#include "weft/moe/workspace.h"

namespace weft::moe {
namespace {

// The side of a plan that a tensor has a row for each of.
enum class Side { kTokens, kExperts };

bool Overlap(const Tensor& a, const Tensor& b) {
  const auto from = reinterpret_cast<uintptr_t>(a.data());
  const auto to = reinterpret_cast<uintptr_t>(b.data());
  return a.numel() > 0 && b.numel() > 0 && from < to + b.nbytes() &&
         to < from + a.nbytes();
}

absl::Status CheckSummable(std::string_view name, const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kFloat32 || dtype == DType::kFloat16 ||
      dtype == DType::kBFloat16) {
    return absl::OkStatus();
  }
  return Wrong(name, tensor, "sums take float32, float16 or bfloat16");
}

CallSignature SignatureOf(Call call, const Plan& plan, const Tensor& rows) {
  return {.call = call,
          .plan = plan.data().number,
          .dtype = static_cast<int64_t>(rows.dtype()),
          .width = AsMatrix(rows).width};
}

// Checks a call's tensors against its plan and each other, inputs first, and
// gives them to the kernels as matrices.
class Operands {
 public:
  struct Output {
    Tensor result;   // For the caller.
    Tensor working;  // For the kernels.
  };

  Operands(const Plan& plan, Workspace& workspace)
      : plan_(plan), workspace_(workspace) {}

  absl::StatusOr<Tensor> In(std::string_view name, const Tensor& tensor,
                            Side side) {
    const auto [rows, width] = AsMatrix(tensor);
    if (rows != RowsOf(side)) {
      return Wrong(
          name, tensor,
          absl::StrCat("the plan has ", RowsOf(side),
                       side == Side::kTokens ? " tokens on this rank"
                                             : " rows for this rank's experts",
                       ", so its shape must be [", RowsOf(side), ", width]"));
    }
    WEFT_RETURN_IF_ERROR(Admit(name, tensor));
    WEFT_ASSIGN_OR_RETURN(const Tensor matrix, Front(tensor, {rows, width}));
    return workspace_.Read(matrix);
  }

  absl::StatusOr<Tensor> Weights(const Tensor& weights) {
    if (weights.dtype() != DType::kFloat32 ||
        AsMatrix(weights).width != plan_.top_k()) {
      return Wrong("weights", weights,
                   absl::StrCat("the plan needs float32[", plan_.tokens(), ", ",
                                plan_.top_k(), "]"));
    }
    return In("weights", weights, Side::kTokens);
  }

  // It has the dtype and width of the matrix `like`.
  absl::StatusOr<Output> Out(std::string_view name,
                             const std::optional<Tensor>& supplied, Side side,
                             const Tensor& like) {
    const Matrix size = {RowsOf(side), like.shape()[1]};
    Output output;
    WEFT_ASSIGN_OR_RETURN(
        output.result,
        supplied ? Fit(name, *supplied, like.dtype(), size)
                 : workspace_.NewOutput(like.dtype(), {size.rows, size.width}));
    WEFT_ASSIGN_OR_RETURN(output.working, workspace_.Write(output.result));
    return output;
  }

 private:
  int64_t RowsOf(Side side) const {
    return side == Side::kTokens ? plan_.tokens() : plan_.rows();
  }

  absl::Status Admit(std::string_view name, const Tensor& tensor) {
    if (!seen_.empty() && &tensor.device() != &seen_[0].second.device()) {
      return Wrong(name, tensor,
                   absl::StrCat(seen_[0].first, " is on ",
                                seen_[0].second.device().name()));
    }
    seen_.emplace_back(name, tensor);
    return absl::OkStatus();
  }

  absl::StatusOr<Tensor> Fit(std::string_view name, const Tensor& buffer,
                             DType dtype, Matrix size) {
    if (buffer.dtype() != dtype ||
        (size.width > 0 && buffer.numel() / size.width < size.rows)) {
      return Wrong(name, buffer,
                   absl::StrCat("it must have room for ", Name(dtype), "[",
                                size.rows, ", ", size.width, "]"));
    }
    if (buffer.read_only()) return Wrong(name, buffer, "it is read-only");
    WEFT_ASSIGN_OR_RETURN(Tensor front, Front(buffer, {size.rows, size.width}));
    for (const auto& [other, tensor] : seen_) {
      if (&tensor.device() == &front.device() && Overlap(tensor, front)) {
        return Wrong(name, buffer, absl::StrCat("it overlaps ", other));
      }
    }
    WEFT_RETURN_IF_ERROR(Admit(name, front));
    return front;
  }

  const Plan& plan_;
  Workspace& workspace_;
  std::vector<std::pair<std::string_view, Tensor>> seen_;
};

}  // namespace

// Each call checks its arguments and takes its outputs before the ranks agree,
// so that none moves rows while another is about to refuse.
class Dispatcher::Impl {
 public:
  explicit Impl(ProcessGroup& group) : group_(group) {}

  // The others may be waiting in a collective that this rank will not reach.
  template <typename T>
  absl::StatusOr<T> Report(Call call, absl::StatusOr<T> result) {
    if (result.ok()) return result;
    absl::Status status = During(Name(call), result.status());
    (void)group_.Refuse(status);
    return status;
  }

  absl::StatusOr<Plan> MakePlan(const Tensor& ids, const Experts& experts,
                                const RunOptions& options) {
    WEFT_RETURN_IF_ERROR(Reap());
    return NegotiatePlan(group_, ids, experts, serial_, Timed(options));
  }

  absl::StatusOr<Dispatched> Dispatch(const Tensor& tokens, const Plan& plan,
                                      const DispatchOptions& options) {
    WEFT_ASSIGN_OR_RETURN(auto operation,
                          NewOperation(plan, tokens, options.run));
    Operands operands(plan, operation->workspace());
    CallSignature signature = SignatureOf(Call::kDispatch, plan, tokens);
    WEFT_ASSIGN_OR_RETURN(const Tensor in,
                          operands.In("tokens", tokens, Side::kTokens));
    Tensor scales_in;
    Operands::Output scales;
    if (options.scales) {
      WEFT_ASSIGN_OR_RETURN(
          scales_in, operands.In("scales", *options.scales, Side::kTokens));
      WEFT_ASSIGN_OR_RETURN(
          scales, operands.Out("scales_out", options.scales_out, Side::kExperts,
                               scales_in));
      signature.scale_dtype = static_cast<int64_t>(scales_in.dtype());
      signature.scale_width = scales_in.shape()[1];
    } else if (options.scales_out) {
      return Wrong("scales_out", *options.scales_out, "there are no scales");
    }
    WEFT_ASSIGN_OR_RETURN(const auto rows,
                          operands.Out("out", options.out, Side::kExperts, in));

    WEFT_RETURN_IF_ERROR(Start(*operation, signature, options.run));
    if (options.scales) {
      WEFT_RETURN_IF_ERROR(operation->Deliver(scales_in, scales.working));
    }
    WEFT_RETURN_IF_ERROR(operation->Deliver(in, rows.working));
    WEFT_RETURN_IF_ERROR(Finish(std::move(operation)));
    return Dispatched{rows.result, scales.result, plan.counts(), plan};
  }

  // With no weights, this is the backward pass of Dispatch.
  absl::StatusOr<Tensor> Sum(const Tensor& rows, const Tensor* weights,
                             const Plan& plan, const CombineOptions& options) {
    const std::string_view name = weights ? "expert_outputs" : "gradient";
    WEFT_RETURN_IF_ERROR(CheckSummable(name, rows));
    WEFT_ASSIGN_OR_RETURN(auto operation,
                          NewOperation(plan, rows, options.run));
    Operands operands(plan, operation->workspace());
    WEFT_ASSIGN_OR_RETURN(const Tensor in,
                          operands.In(name, rows, Side::kExperts));
    Tensor own_weights;
    if (weights) {
      WEFT_ASSIGN_OR_RETURN(own_weights, operands.Weights(*weights));
    }
    WEFT_ASSIGN_OR_RETURN(const auto sums,
                          operands.Out("out", options.out, Side::kTokens, in));

    CallSignature signature = SignatureOf(
        weights ? Call::kCombine : Call::kDispatchBackward, plan, rows);
    signature.narrow_partials = options.narrow_partials ? 1 : 0;
    WEFT_RETURN_IF_ERROR(Start(*operation, signature, options.run));
    DispatchOperation::Staged staged;
    if (weights) {
      WEFT_ASSIGN_OR_RETURN(staged, operation->Spread(own_weights));
    }
    WEFT_RETURN_IF_ERROR(
        operation->Collect(in, staged, sums.working, options.narrow_partials));
    WEFT_RETURN_IF_ERROR(Finish(std::move(operation)));
    return sums.result;
  }

  absl::StatusOr<CombineGradients> CombineBackward(
      const Tensor& gradient, const Tensor& expert_outputs,
      const Tensor& weights, const Plan& plan, const GradientOptions& options) {
    WEFT_RETURN_IF_ERROR(CheckSummable("gradient", gradient));
    if (expert_outputs.dtype() != gradient.dtype() ||
        AsMatrix(expert_outputs).width != AsMatrix(gradient).width) {
      return Wrong("expert_outputs", expert_outputs,
                   absl::StrCat("it needs the dtype and width of gradient, ",
                                gradient.ToString()));
    }
    WEFT_ASSIGN_OR_RETURN(auto operation,
                          NewOperation(plan, gradient, options.run));
    Operands operands(plan, operation->workspace());
    WEFT_ASSIGN_OR_RETURN(const Tensor in,
                          operands.In("gradient", gradient, Side::kTokens));
    WEFT_ASSIGN_OR_RETURN(
        const Tensor outputs,
        operands.In("expert_outputs", expert_outputs, Side::kExperts));
    WEFT_ASSIGN_OR_RETURN(const Tensor own_weights, operands.Weights(weights));
    WEFT_ASSIGN_OR_RETURN(const auto of_outputs,
                          operands.Out("out", options.out, Side::kExperts, in));
    WEFT_ASSIGN_OR_RETURN(const auto of_weights,
                          operands.Out("weights_out", options.weights_out,
                                       Side::kTokens, own_weights));

    WEFT_RETURN_IF_ERROR(
        Start(*operation, SignatureOf(Call::kCombineBackward, plan, gradient),
              options.run));
    WEFT_RETURN_IF_ERROR(operation->Differentiate(
        in, outputs, own_weights, of_outputs.working, of_weights.working));
    WEFT_RETURN_IF_ERROR(Finish(std::move(operation)));
    return CombineGradients{of_outputs.result, of_weights.result};
  }

  absl::Status Wait() {
    absl::Status status;
    for (const auto& operation : std::exchange(queued_, {})) {
      status.Update(operation->Wait());
    }
    return status;
  }

  void Trim() {
    for (const auto& [device, pool] : pools_) pool->Trim();
  }

  // Staging's blocks stay, since the groups go on using them.
  void TrimResults() {
    for (const auto& [device, pool] : pools_) pool->TrimStreams();
  }

 private:
  RunOptions Timed(RunOptions options) const {
    options.timeout = options.timeout.value_or(group_.timeout());
    return options;
  }

  // Lets go of the operations that are over.
  absl::Status Reap() {
    // Each holds its buffers, so the host must not run far ahead of the stream.
    constexpr size_t kMostQueued = 8;
    if (queued_.size() > kMostQueued) {
      const std::unique_ptr<DispatchOperation> oldest =
          std::move(queued_.front());
      queued_.pop_front();
      WEFT_RETURN_IF_ERROR(oldest->Wait());
    }
    while (!queued_.empty()) {
      const absl::StatusOr<bool> done = queued_.front()->IsDone();
      if (done.ok() && !*done) break;
      queued_.pop_front();
      WEFT_RETURN_IF_ERROR(done.status());
    }
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<DispatchOperation>> NewOperation(
      const Plan& plan, const Tensor& rows, const RunOptions& options) {
    WEFT_RETURN_IF_ERROR(Reap());
    if (plan.data().maker != serial_) {
      return absl::InvalidArgumentError(
          "the plan was not made by this Dispatcher");
    }
    std::shared_ptr<BufferPool>& pool = pools_[&rows.device()];
    if (pool == nullptr) pool = BufferPool::Of(rows.device());
    WEFT_ASSIGN_OR_RETURN(
        auto workspace, Workspace::Create(rows.device(), Timed(options), pool));
    return std::make_unique<DispatchOperation>(
        group_, plan, std::move(workspace), options.timeout);
  }

  absl::Status Start(DispatchOperation& operation, CallSignature signature,
                     const RunOptions& options) {
    WEFT_RETURN_IF_ERROR(operation.Start());
    signature.rounds = operation.CountRounds(
        signature.width * SizeOf(static_cast<DType>(signature.dtype)));
    WEFT_ASSIGN_OR_RETURN(const auto all, Agree(group_, signature, {},
                                                {.timeout = options.timeout}));
    const auto [fewest, most] =
        std::ranges::minmax(all, {}, &CallSignature::rounds);
    const bool cuts = fewest.rounds > 0 && most.rounds > 1 &&
                      signature.call != Call::kCombineBackward;
    return cuts ? operation.CutIntoRounds(most.rounds) : absl::OkStatus();
  }

  absl::Status Finish(std::unique_ptr<DispatchOperation> operation) {
    WEFT_RETURN_IF_ERROR(operation->workspace().Finish());
    queued_.push_back(std::move(operation));
    return Reap();
  }

  ProcessGroup& group_;
  const int64_t serial_ = NextSerial();
  std::map<const Device*, std::shared_ptr<BufferPool>> pools_;
  std::deque<std::unique_ptr<DispatchOperation>> queued_;
};

Dispatcher::Dispatcher(ProcessGroup& group)
    : impl_(std::make_unique<Impl>(group)) {}

Dispatcher::~Dispatcher() {
  impl_->Wait().IgnoreError();
  impl_->TrimResults();
}

absl::StatusOr<Plan> Dispatcher::MakePlan(const Tensor& ids,
                                          const Experts& experts,
                                          const RunOptions& options) {
  return impl_->Report(Call::kMakePlan, impl_->MakePlan(ids, experts, options));
}

absl::StatusOr<Dispatched> Dispatcher::Dispatch(
    const Tensor& tokens, const Plan& plan, const DispatchOptions& options) {
  return impl_->Report(Call::kDispatch, impl_->Dispatch(tokens, plan, options));
}

absl::StatusOr<Dispatched> Dispatcher::Dispatch(
    const Tensor& tokens, const Tensor& ids, const Experts& experts,
    const DispatchOptions& options) {
  WEFT_ASSIGN_OR_RETURN(
      const Plan plan,
      impl_->Report(Call::kDispatch,
                    impl_->MakePlan(ids, experts, options.run)));
  return Dispatch(tokens, plan, options);
}

absl::StatusOr<Tensor> Dispatcher::Combine(const Tensor& expert_outputs,
                                           const Tensor& weights,
                                           const Plan& plan,
                                           const CombineOptions& options) {
  return impl_->Report(Call::kCombine,
                       impl_->Sum(expert_outputs, &weights, plan, options));
}

absl::StatusOr<Tensor> Dispatcher::DispatchBackward(
    const Tensor& gradient, const Plan& plan, const CombineOptions& options) {
  return impl_->Report(Call::kDispatchBackward,
                       impl_->Sum(gradient, nullptr, plan, options));
}

absl::StatusOr<CombineGradients> Dispatcher::CombineBackward(
    const Tensor& gradient, const Tensor& expert_outputs, const Tensor& weights,
    const Plan& plan, const GradientOptions& options) {
  return impl_->Report(
      Call::kCombineBackward,
      impl_->CombineBackward(gradient, expert_outputs, weights, plan, options));
}

absl::Status Dispatcher::Wait() { return impl_->Wait(); }

void Dispatcher::Trim() { impl_->Trim(); }

}  // namespace weft::moe
