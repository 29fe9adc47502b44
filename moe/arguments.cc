#include "weft/moe/arguments.h"

#include <memory>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/moe/kernels.h"
#include "weft/moe/kernels/unaligned.h"
#include "weft/moe/workspace.h"
#include "weft/tensor/copy.h"

namespace weft::moe {
namespace {

absl::StatusOr<Tensor> OnHost(const Tensor& tensor, const RunOptions& options) {
  if (tensor.on_host()) return tensor;
  WEFT_ASSIGN_OR_RETURN(const auto workspace,
                        Workspace::Create(tensor.device(), options));
  WEFT_ASSIGN_OR_RETURN(Tensor copy, workspace->Download(tensor));
  workspace->Settle();
  return copy;
}

}  // namespace

Matrix AsMatrix(const Tensor& tensor) {
  const absl::Span<const int64_t> shape = tensor.shape();
  if (shape.size() < 2) return {tensor.numel(), 1};
  Matrix matrix = {1, shape.back()};
  for (const int64_t extent : shape.first(shape.size() - 1)) {
    // Only an empty tensor has extents that large. Other checks refuse it.
    if (__builtin_mul_overflow(matrix.rows, extent, &matrix.rows)) {
      matrix.rows = INT64_MAX;
    }
  }
  return matrix;
}

absl::Status Wrong(std::string_view name, const Tensor& tensor,
                   std::string_view rule) {
  return absl::InvalidArgumentError(
      absl::StrCat(name, " is ", tensor.ToString(), ", but ", rule));
}

absl::Status CheckExperts(int64_t experts) {
  if (experts >= 1 && experts <= kMaxExperts) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("the number of experts is ", experts,
                   "; it must be from 1 to ", kMaxExperts));
}

absl::Status CheckIdType(const Tensor& ids) {
  if (ids.dtype() == DType::kInt32 || ids.dtype() == DType::kInt64) {
    return absl::OkStatus();
  }
  return Wrong("ids", ids, "expert ids must be int32 or int64");
}

absl::StatusOr<std::vector<int32_t>> ReadIds(const Tensor& ids, int64_t experts,
                                             const RunOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckExperts(experts));
  WEFT_RETURN_IF_ERROR(CheckIdType(ids));
  WEFT_ASSIGN_OR_RETURN(const Tensor host, OnHost(ids, options));
  const bool wide = ids.dtype() == DType::kInt64;
  std::vector<int32_t> values(ids.numel());
  for (int64_t i = 0; i < ids.numel(); ++i) {
    const int64_t id = ReadInteger(host.data(), wide, i);
    if (id < kDropped || id >= experts) {
      const int64_t slots = AsMatrix(ids).width;
      return absl::InvalidArgumentError(absl::StrCat(
          "token ", i / slots, " has the expert id ", id, " in slot ",
          i % slots, "; ids go from 0 to ", experts - 1, ", and -1 drops"));
    }
    values[i] = static_cast<int32_t>(id);
  }
  return values;
}

absl::StatusOr<std::vector<int64_t>> ReadSizes(std::string_view name,
                                               const Tensor& sizes,
                                               const RunOptions& options) {
  if (sizes.dtype() != DType::kInt64) {
    return Wrong(name, sizes, "it must be int64");
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor host, OnHost(sizes, options));
  std::vector<int64_t> values(sizes.numel());
  WEFT_RETURN_IF_ERROR(Copy(host, View(values)));
  for (int64_t i = 0; i < sizes.numel(); ++i) {
    if (values[i] >= 0) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        name, "[", i, "] is ", values[i], ", but it must be 0 or more"));
  }
  return values;
}

absl::StatusOr<std::vector<int64_t>> ReadCounts(std::string_view name,
                                                const Tensor& counts,
                                                const RunOptions& options) {
  WEFT_ASSIGN_OR_RETURN(auto values, ReadSizes(name, counts, options));
  int64_t sum = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    if (!__builtin_add_overflow(sum, values[i], &sum)) continue;
    return absl::InvalidArgumentError(
        absl::StrCat("the sum of ", name, " overflows int64 at ", name, "[", i,
                     "], which is ", values[i]));
  }
  return values;
}

absl::StatusOr<Tensor> CopyLike(const Tensor& model, const Tensor& values,
                                const RunOptions& options) {
  WEFT_ASSIGN_OR_RETURN(const auto workspace,
                        Workspace::Create(model.device(), options));
  WEFT_ASSIGN_OR_RETURN(const Tensor copy, workspace->Deliver(values));
  WEFT_RETURN_IF_ERROR(workspace->Finish());
  WEFT_RETURN_IF_ERROR(workspace->Wait());
  return Front(copy, model.shape());
}

absl::Status During(std::string_view call, const absl::Status& status) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(call, ": ", status.message())};
}

}  // namespace weft::moe
