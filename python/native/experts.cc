#include "weft/python/native/experts.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "ATen/ops/empty.h"
#include "weft/base/status_macros.h"
#include "weft/moe/global_exchange.h"
#include "weft/python/native/buffers.h"
#include "weft/python/native/errors.h"

namespace weft::python {
namespace {

// The tensors of one call. Its work is on the host, where it is done on return,
// or on the current stream, in whose order PyTorch reuses memory. So they need
// not be held any longer.
class Operands {
 public:
  explicit Operands(Group& group) : group_(group) { group.AwaitAsync(); }

  // With the first dimension of `tensor`, and the rest as its row.
  Tensor Read(const at::Tensor& tensor) {
    return group_.OrRefuse([&] { return Rows(tensor, buffers_.Read(tensor)); });
  }

  // Makes `tensor`, with the dtype and the device of `like` and rows as wide.
  Tensor Create(at::Tensor& tensor, const at::Tensor& like, int64_t rows) {
    return group_.OrRefuse([&] {
      std::vector<int64_t> shape = like.sizes().vec();
      shape.at(0) = rows;
      tensor = at::empty(shape, like.options());
      return Rows(tensor, buffers_.Write(tensor));
    });
  }

  void Run(
      absl::FunctionRef<absl::Status(moe::Dispatcher&, moe::RunOptions)> call) {
    Pack();
    group_.BlockOnExperts([&](moe::Dispatcher& dispatcher) {
      return call(dispatcher,
                  {.stream = buffers_.stream(), .timeout = group_.timeout()});
    });
  }

  void Run(absl::FunctionRef<Work(ProcessGroup&, const CallOptions&)> call) {
    Pack();
    Stream* const stream = buffers_.stream();
    const std::shared_ptr<ProcessGroup> group = group_.Open();
    Work work;
    group_.Block([&] {
      work = call(*group, {.async = stream != nullptr,
                           .timeout = group_.timeout(),
                           .stream = stream,
                           .run_on_stream = stream != nullptr});
    });
    if (work.IsDone()) Check(work.Wait());
  }

 private:
  static Tensor Rows(const at::Tensor& tensor, const Tensor& flat) {
    std::vector<int64_t> shape = {tensor.size(0)};
    if (tensor.dim() > 1 || tensor.is_complex()) {
      shape.push_back(c10::multiply_integers(tensor.sizes().slice(1)) *
                      (tensor.is_complex() ? 2 : 1));
    }
    return Check(Tensor::Wrap(flat.data(), flat.dtype(), shape,
                              {.device = &flat.device()}));
  }

  void Pack() {
    if (absl::Status status = buffers_.Pack(); !status.ok()) {
      group_.Refuse(status);
    }
  }

  Group& group_;
  Buffers buffers_;
};

}  // namespace

bool AnyRank(Group& group, bool yes) {
  const Tensor answer = Tensor::Borrow(absl::MakeSpan(&yes, 1));
  Operands(group).Run([&](ProcessGroup& ranks, const CallOptions& options) {
    return ranks.AllReduce(answer, answer, ReduceOp::kMax, options);
  });
  return yes;
}

moe::Plan MakePlan(Group& group, const at::Tensor& ids,
                   const moe::Experts& experts) {
  Operands operands(group);
  const Tensor in = operands.Read(ids);
  moe::Plan plan;
  operands.Run([&](moe::Dispatcher& dispatcher,
                   const moe::RunOptions& run) -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(plan, dispatcher.MakePlan(in, experts, run));
    return absl::OkStatus();
  });
  return plan;
}

at::Tensor KeptIds(const moe::Plan& plan) {
  const at::Tensor ids = at::empty({plan.tokens(), plan.top_k()}, at::kInt);
  std::ranges::copy(plan.ids(), ids.mutable_data_ptr<int32_t>());
  return ids;
}

std::pair<at::Tensor, std::optional<at::Tensor>> Dispatch(
    Group& group, const moe::Plan& plan, const at::Tensor& tokens,
    const std::optional<at::Tensor>& scales) {
  Operands operands(group);
  std::pair<at::Tensor, std::optional<at::Tensor>> rows;
  const Tensor in = operands.Read(tokens);
  moe::DispatchOptions options = {
      .out = operands.Create(rows.first, tokens, plan.rows())};
  if (scales) {
    options.scales = operands.Read(*scales);
    options.scales_out =
        operands.Create(rows.second.emplace(), *scales, plan.rows());
  }
  operands.Run([&](moe::Dispatcher& dispatcher, const moe::RunOptions& run) {
    options.run = run;
    return dispatcher.Dispatch(in, plan, options).status();
  });
  return rows;
}

at::Tensor Combine(Group& group, const moe::Plan& plan, const at::Tensor& rows,
                   const std::optional<at::Tensor>& weights,
                   bool narrow_partials) {
  Operands operands(group);
  at::Tensor sums;
  const Tensor in = operands.Read(rows);
  const Tensor factors = weights ? operands.Read(*weights) : Tensor();
  const Tensor out = operands.Create(sums, rows, plan.tokens());
  operands.Run([&](moe::Dispatcher& dispatcher, const moe::RunOptions& run) {
    const moe::CombineOptions options = {narrow_partials, out, run};
    return (weights ? dispatcher.Combine(in, factors, plan, options)
                    : dispatcher.DispatchBackward(in, plan, options))
        .status();
  });
  return sums;
}

std::pair<at::Tensor, at::Tensor> CombineBackward(Group& group,
                                                  const moe::Plan& plan,
                                                  const at::Tensor& gradient,
                                                  const at::Tensor& rows,
                                                  const at::Tensor& weights) {
  Operands operands(group);
  std::pair<at::Tensor, at::Tensor> gradients;
  const Tensor of_sums = operands.Read(gradient);
  const Tensor in = operands.Read(rows);
  const Tensor factors = operands.Read(weights);
  const Tensor of_rows = operands.Create(gradients.first, rows, plan.rows());
  const Tensor of_weights =
      operands.Create(gradients.second, weights, plan.tokens());
  operands.Run([&](moe::Dispatcher& dispatcher, const moe::RunOptions& run) {
    return dispatcher
        .CombineBackward(of_sums, in, factors, plan, {of_rows, of_weights, run})
        .status();
  });
  return gradients;
}

at::Tensor GlobalCount(Group& group, const at::Tensor& local_count) {
  Operands operands(group);
  const Tensor local =
      operands.Read(group.OrRefuse([&] { return local_count.cpu(); }));
  Tensor global;
  operands.Run([&](ProcessGroup& ranks, const CallOptions& options) {
    const absl::StatusOr<Tensor> made = moe::GlobalCount(ranks, local, options);
    global = made.value_or(Tensor());
    return Work(made.status());
  });
  const at::Tensor result = at::empty(local_count.sizes(), at::kLong);
  std::ranges::copy(Check(global.AsSpan<const int64_t>()),
                    result.mutable_data_ptr<int64_t>());
  return result.to(local_count.device());
}

at::Tensor GlobalExchange(Group& group, const at::Tensor& rows,
                          const at::Tensor& local_count,
                          const at::Tensor& global_count, bool scatter) {
  Operands operands(group);
  // The size of the output is needed on the host anyway.
  const at::Tensor sent = group.OrRefuse([&] { return local_count.cpu(); });
  const at::Tensor received =
      group.OrRefuse([&] { return global_count.cpu(); });
  const int64_t total = group.OrRefuse([&] {
    return (scatter ? received : sent).clamp_min(0).sum().item<int64_t>();
  });
  at::Tensor result;
  const Tensor in = operands.Read(rows);
  const Tensor local = operands.Read(sent);
  const Tensor global = operands.Read(received);
  const Tensor out = operands.Create(result, rows, total);
  operands.Run([&](ProcessGroup& ranks, const CallOptions& options) {
    return (scatter ? moe::GlobalScatter : moe::GlobalGather)(
        ranks, in, local, global, out, options);
  });
  return result;
}

}  // namespace weft::python
