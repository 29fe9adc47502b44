// How MoE calls check and read their arguments. Each error names the argument.

#ifndef WEFT_MOE_ARGUMENTS_H_
#define WEFT_MOE_ARGUMENTS_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/moe/options.h"
#include "weft/tensor/tensor.h"

namespace weft::moe {

inline constexpr int64_t kMaxExperts = 1 << 24;

// A tensor seen as rows of its last dimension. With only one dimension, each
// element is a row.
struct Matrix {
  int64_t rows = 0;
  int64_t width = 1;
};
Matrix AsMatrix(const Tensor& tensor);

// InvalidArgument: "<name> is float32[3, 4], but <rule>".
absl::Status Wrong(std::string_view name, const Tensor& tensor,
                   std::string_view rule);

absl::Status CheckExperts(int64_t experts);
absl::Status CheckIdType(const Tensor& ids);

// The elements of `ids`, once they are known to be experts or kDropped. Waits
// for the stream if they are on an accelerator.
absl::StatusOr<std::vector<int32_t>> ReadIds(const Tensor& ids, int64_t experts,
                                             const RunOptions& options);

// Likewise for sizes, which must be int64 and not negative.
absl::StatusOr<std::vector<int64_t>> ReadSizes(std::string_view name,
                                               const Tensor& sizes,
                                               const RunOptions& options);

// Sizes whose sum is an int64 too.
absl::StatusOr<std::vector<int64_t>> ReadCounts(std::string_view name,
                                                const Tensor& counts,
                                                const RunOptions& options);

template <typename T>
Tensor View(std::vector<T>& values) {
  return Tensor::Borrow(absl::MakeSpan(values));
}

// A finished copy of host memory, with the shape and device of `model`.
absl::StatusOr<Tensor> CopyLike(const Tensor& model, const Tensor& values,
                                const RunOptions& options);

// Puts the name of the call before the message of an error.
absl::Status During(std::string_view call, const absl::Status& status);

}  // namespace weft::moe

#endif  // WEFT_MOE_ARGUMENTS_H_
