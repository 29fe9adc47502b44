#include "weft/moe/dispatch_operation.h"

#include <numeric>

#include "weft/base/status_macros.h"
#include "weft/moe/plan_data.h"

namespace weft::moe {
namespace {

int64_t Width(const Tensor& matrix) { return matrix.shape()[1]; }

int64_t RowBytes(const Tensor& matrix) {
  return Width(matrix) * static_cast<int64_t>(SizeOf(matrix.dtype()));
}

std::byte* RowAt(const Tensor& matrix, int64_t row) {
  return static_cast<std::byte*>(matrix.data()) + row * RowBytes(matrix);
}

std::vector<int64_t> Times(std::vector<int64_t> counts, int64_t factor) {
  for (int64_t& count : counts) count *= factor;
  return counts;
}

// A group lets go of a call's tensors some time after it is done, and the pool
// would not have them back for the next.
absl::StatusOr<Tensor> Borrowed(const Tensor& tensor) {
  return Tensor::Wrap(tensor.data(), tensor.dtype(), tensor.shape(),
                      {.device = &tensor.device()});
}

}  // namespace

DispatchOperation::~DispatchOperation() {
  for (const Work& work : exchanges_) work.Wait().IgnoreError();
}

absl::Status DispatchOperation::Start() {
  const auto upload = [&](const std::vector<int32_t>& targets,
                          int64_t slots) -> absl::StatusOr<IndexMap> {
    WEFT_ASSIGN_OR_RETURN(
        const Tensor table,
        workspace_->Upload(Tensor::Borrow(absl::MakeSpan(targets))));
    return IndexMap{static_cast<const int32_t*>(table.data()),
                    table.numel() / slots, slots};
  };
  const Routes& routes = plan_.data().routes;
  for (const Stage& stage : routes.stages) {
    WEFT_ASSIGN_OR_RETURN(maps_.emplace_back(),
                          upload(stage.targets, plan_.top_k()));
  }
  WEFT_ASSIGN_OR_RETURN(padding_, upload(routes.padding, 1));
  return absl::OkStatus();
}

absl::StatusOr<Tensor> DispatchOperation::Exchange(const Tensor& rows,
                                                   const Counts& sends,
                                                   const Counts& receives) {
  const int64_t width = Width(rows);
  const int64_t arriving = std::reduce(receives.begin(), receives.end());
  WEFT_ASSIGN_OR_RETURN(Tensor arrived,
                        workspace_->Scratch(rows.dtype(), {arriving, width}));
  CallOptions options = {.timeout = timeout_};
  if (!workspace_->on_host()) {
    options.async = options.run_on_stream = true;
    options.stream = &workspace_->stream();
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor in, Borrowed(rows));
  WEFT_ASSIGN_OR_RETURN(const Tensor out, Borrowed(arrived));
  exchanges_.push_back(group_.AllToAllV(in, Times(sends, width), out,
                                        Times(receives, width), options));
  if (exchanges_.back().IsDone()) {
    WEFT_RETURN_IF_ERROR(exchanges_.back().Wait());
  }
  return arrived;
}

absl::Status DispatchOperation::ClearPadding(const Tensor& experts) {
  return workspace_->kernels().Permute({.map = padding_,
                                        .row_bytes = RowBytes(experts),
                                        .experts = experts.data()},
                                       workspace_->stream());
}

absl::StatusOr<DispatchOperation::Staged> DispatchOperation::Spread(
    const Tensor& tokens, const Tensor* experts) {
  const std::vector<Stage>& stages = plan_.data().routes.stages;
  Staged rows = {tokens};
  for (size_t i = 0; i < stages.size(); ++i) {
    const bool last = i + 1 == stages.size();
    if (last && experts == nullptr) return rows;
    WEFT_ASSIGN_OR_RETURN(
        const Tensor onward,
        workspace_->Scratch(tokens.dtype(),
                            {stages[i].onward_rows, Width(tokens)}));
    WEFT_RETURN_IF_ERROR(workspace_->kernels().Permute(
        {.map = maps_[i],
         .row_bytes = RowBytes(tokens),
         .in = rows[i].data(),
         .experts = experts ? experts->data() : nullptr,
         .onward = onward.data()},
        workspace_->stream()));
    if (last) break;
    WEFT_ASSIGN_OR_RETURN(rows.emplace_back(), Exchange(onward, stages[i].sends,
                                                        stages[i].receives));
  }
  return rows;
}

int64_t DispatchOperation::CountRounds(int64_t row_bytes) const {
  return workspace_->serves_host()
             ? moe::CountRounds(group_, plan_.data().routes, row_bytes)
             : 0;
}

absl::Status DispatchOperation::CutIntoRounds(int64_t count) {
  WEFT_ASSIGN_OR_RETURN(
      rounds_, moe::CutIntoRounds(group_, plan_.data().routes, plan_.top_k(),
                                  count, {.timeout = timeout_}));
  return absl::OkStatus();
}

IndexMap DispatchOperation::Arrivals(const Round& round, int rank) const {
  return {maps_[1].targets + round.first_arrivals[rank] * plan_.top_k(),
          round.stage.receives[rank], plan_.top_k()};
}

absl::Status DispatchOperation::Deliver(const Tensor& tokens,
                                        const Tensor& experts) {
  if (rounds_.empty()) WEFT_RETURN_IF_ERROR(Spread(tokens, &experts).status());
  for (const Round& round : rounds_)
    WEFT_RETURN_IF_ERROR(DeliverRound(round, tokens, experts));
  return ClearPadding(experts);
}

absl::Status DispatchOperation::DeliverRound(const Round& round,
                                             const Tensor& tokens,
                                             const Tensor& experts) {
  const Stage& stage = round.stage;
  WEFT_ASSIGN_OR_RETURN(
      const Tensor onward,
      workspace_->Scratch(tokens.dtype(), {stage.onward_rows, Width(tokens)}));
  const auto permute = [&](IndexMap map, const void* in) {
    return workspace_->kernels().Permute(
        {map, RowBytes(tokens), in, experts.data(), onward.data(),
         /*in_rounds=*/true},
        workspace_->stream());
  };
  WEFT_RETURN_IF_ERROR(
      permute({stage.targets.data(), stage.rows, plan_.top_k()},
              RowAt(tokens, round.first_token)));
  WEFT_ASSIGN_OR_RETURN(const Tensor arrived,
                        Exchange(onward, stage.sends, stage.receives));
  int64_t row = 0;
  for (int rank = 0; rank < group_.size(); row += stage.receives[rank++]) {
    WEFT_RETURN_IF_ERROR(permute(Arrivals(round, rank), RowAt(arrived, row)));
  }
  return absl::OkStatus();
}

absl::Status DispatchOperation::CollectRound(const Round& round,
                                             const Tensor& experts,
                                             const Staged& weights,
                                             const Tensor& out, DType partial) {
  const Stage& stage = round.stage;
  const bool wide = partial == DType::kFloat32;
  const auto weights_at = [&](size_t index, int64_t row) {
    return weights.empty() ? nullptr : RowAt(weights[index], row);
  };
  WEFT_ASSIGN_OR_RETURN(
      const Tensor sums,
      workspace_->Scratch(
          partial, {std::reduce(stage.receives.begin(), stage.receives.end()),
                    Width(out)}));
  WeightedSum sum = {.width = Width(out),
                     .dtype = experts.dtype(),
                     .experts = experts.data(),
                     .wide_onward = wide,
                     .wide_out = wide};
  int64_t row = 0;
  for (int rank = 0; rank < group_.size(); row += stage.receives[rank++]) {
    sum.map = Arrivals(round, rank);
    sum.weights = weights_at(1, round.first_arrivals[rank]);
    sum.out = RowAt(sums, row);
    WEFT_RETURN_IF_ERROR(
        workspace_->kernels().Unpermute(sum, workspace_->stream()));
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor onward,
                        Exchange(sums, stage.receives, stage.sends));
  sum.map = {stage.targets.data(), stage.rows, plan_.top_k()};
  sum.weights = weights_at(0, round.first_token);
  sum.onward = onward.data();
  sum.out = RowAt(out, round.first_token);
  sum.wide_out = false;
  return workspace_->kernels().Unpermute(sum, workspace_->stream());
}

absl::Status DispatchOperation::Collect(const Tensor& experts,
                                        const Staged& weights,
                                        const Tensor& out,
                                        bool narrow_partials) {
  const std::vector<Stage>& stages = plan_.data().routes.stages;
  const DType partial = narrow_partials ? out.dtype() : DType::kFloat32;
  for (const Round& round : rounds_) {
    WEFT_RETURN_IF_ERROR(CollectRound(round, experts, weights, out, partial));
  }
  if (!rounds_.empty()) return absl::OkStatus();

  Tensor onward;
  for (size_t i = stages.size(); i-- > 0;) {
    Tensor sums = out;
    if (i > 0) {
      WEFT_ASSIGN_OR_RETURN(
          sums, workspace_->Scratch(partial, {stages[i].rows, Width(out)}));
    }
    WEFT_RETURN_IF_ERROR(workspace_->kernels().Unpermute(
        {.map = maps_[i],
         .width = Width(out),
         .dtype = experts.dtype(),
         .experts = experts.data(),
         .weights = weights.empty() ? nullptr : weights[i].data(),
         .onward = onward.data(),
         .out = sums.data(),
         .wide_onward = !narrow_partials,
         .wide_out = !narrow_partials && i > 0},
        workspace_->stream()));
    if (i == 0) break;
    WEFT_ASSIGN_OR_RETURN(
        onward, Exchange(sums, stages[i - 1].receives, stages[i - 1].sends));
  }
  return absl::OkStatus();
}

// Each weight's gradient is found beside its expert's row, and goes home as the
// only term of a sum that is not zero.
absl::Status DispatchOperation::Differentiate(const Tensor& gradient,
                                              const Tensor& experts,
                                              const Tensor& weights,
                                              const Tensor& expert_gradients,
                                              const Tensor& weight_gradients) {
  WEFT_ASSIGN_OR_RETURN(const Staged staged_weights, Spread(weights));
  WEFT_ASSIGN_OR_RETURN(const Staged staged, Spread(gradient));
  WEFT_ASSIGN_OR_RETURN(
      const Tensor dots,
      workspace_->Scratch(DType::kFloat32, {plan_.rows(), plan_.top_k()}));
  for (size_t i = 0; i < maps_.size(); ++i) {
    WEFT_RETURN_IF_ERROR(workspace_->kernels().Differentiate(
        {.map = maps_[i],
         .width = Width(gradient),
         .dtype = gradient.dtype(),
         .in = staged[i].data(),
         .experts = experts.data(),
         .weights = staged_weights[i].data(),
         .expert_gradients = expert_gradients.data(),
         .weight_gradients = dots.data()},
        workspace_->stream()));
  }
  WEFT_RETURN_IF_ERROR(ClearPadding(expert_gradients));
  return Collect(dots, {}, weight_gradients, /*narrow_partials=*/false);
}

absl::StatusOr<bool> DispatchOperation::IsDone() {
  for (const Work& work : exchanges_) {
    if (!work.IsDone()) return false;
    WEFT_RETURN_IF_ERROR(work.Wait());
  }
  return workspace_->IsDone();
}

absl::Status DispatchOperation::Wait() {
  absl::Status status;
  for (const Work& work : exchanges_) status.Update(work.Wait());
  status.Update(workspace_->Wait());
  return status;
}

}  // namespace weft::moe
