// The element types that a tensor can hold.

#ifndef WEFT_TENSOR_DTYPE_H_
#define WEFT_TENSOR_DTYPE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

// The values travel between ranks: add to the end, and never renumber.
enum class DType : uint8_t {
  kBool,
  kInt8,
  kUint8,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
};

inline constexpr std::array kAllDTypes = {
    DType::kBool,     DType::kInt8,    DType::kUint8,   DType::kInt32,
    DType::kUint32,   DType::kInt64,   DType::kUint64,  DType::kFloat16,
    DType::kBFloat16, DType::kFloat32, DType::kFloat64,
};

constexpr size_t SizeOf(DType dtype) {
  constexpr std::array<uint8_t, kAllDTypes.size()> kSizes = {1, 1, 1, 4, 4, 8,
                                                             8, 2, 2, 4, 8};
  return kSizes[static_cast<size_t>(dtype)];
}

constexpr bool IsFloating(DType dtype) { return dtype >= DType::kFloat16; }

// "float32", "bfloat16" and so on; "unknown" for a value outside the enum.
std::string_view Name(DType dtype);

// Takes those names in any letter case, and the usual other ones: "float",
// "half", "fp16", "bf16", "double", "int".
absl::StatusOr<DType> ParseDType(std::string_view text);

}  // namespace weft

#endif  // WEFT_TENSOR_DTYPE_H_
