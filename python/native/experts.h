// The calls of //moe on PyTorch's tensors. weft/_moe_ops.py makes operators of
// them. Rows are matrices, and each call makes its outputs.

#ifndef WEFT_PYTHON_NATIVE_EXPERTS_H_
#define WEFT_PYTHON_NATIVE_EXPERTS_H_

#include <optional>
#include <utility>

#include "ATen/core/Tensor.h"
#include "weft/moe/plan.h"
#include "weft/python/native/group.h"

namespace weft::python {

// Whether any rank says yes.
bool AnyRank(Group& group, bool yes);

moe::Plan MakePlan(Group& group, const at::Tensor& ids,
                   const moe::Experts& experts);

// The plan's ids, with -1 in each slot that was dropped.
at::Tensor KeptIds(const moe::Plan& plan);

// The rows, and their scales if the tokens have any.
std::pair<at::Tensor, std::optional<at::Tensor>> Dispatch(
    Group& group, const moe::Plan& plan, const at::Tensor& tokens,
    const std::optional<at::Tensor>& scales);

// Without weights, it is the backward pass of Dispatch.
at::Tensor Combine(Group& group, const moe::Plan& plan, const at::Tensor& rows,
                   const std::optional<at::Tensor>& weights,
                   bool narrow_partials);

// The gradients of the rows and of the weights.
std::pair<at::Tensor, at::Tensor> CombineBackward(Group& group,
                                                  const moe::Plan& plan,
                                                  const at::Tensor& gradient,
                                                  const at::Tensor& rows,
                                                  const at::Tensor& weights);

at::Tensor GlobalCount(Group& group, const at::Tensor& local_count);

// GlobalScatter, or else GlobalGather. Rows lie along the first dimension.
at::Tensor GlobalExchange(Group& group, const at::Tensor& rows,
                          const at::Tensor& local_count,
                          const at::Tensor& global_count, bool scatter);

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_EXPERTS_H_
