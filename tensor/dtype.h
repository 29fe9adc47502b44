// The element types that a tensor can hold.

#ifndef WEFT_TENSOR_DTYPE_H_
#define WEFT_TENSOR_DTYPE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>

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
  kInt16,
  kUint16,
  // PyTorch's 8-bit floats, which float8.h converts.
  kFloat8E4M3Fn,
  kFloat8E4M3Fnuz,
  kFloat8E5M2,
  kFloat8E5M2Fnuz,
  kFloat8E5M3Fnu,
  kFloat8E8M0Fnu,
  // An element is a byte that holds two 4-bit floats. No reduction takes it.
  kFloat4E2M1FnX2,
};

inline constexpr std::array kAllDTypes = {
    DType::kBool,          DType::kInt8,           DType::kUint8,
    DType::kInt32,         DType::kUint32,         DType::kInt64,
    DType::kUint64,        DType::kFloat16,        DType::kBFloat16,
    DType::kFloat32,       DType::kFloat64,        DType::kInt16,
    DType::kUint16,        DType::kFloat8E4M3Fn,   DType::kFloat8E4M3Fnuz,
    DType::kFloat8E5M2,    DType::kFloat8E5M2Fnuz, DType::kFloat8E5M3Fnu,
    DType::kFloat8E8M0Fnu, DType::kFloat4E2M1FnX2,
};

// Whether `dtype` is one of the enumerators; one read from a peer may not be.
constexpr bool IsValid(DType dtype) {
  return static_cast<size_t>(dtype) < kAllDTypes.size();
}

// Inside SizeOf, the table would be built on the stack for every call.
inline constexpr std::array<uint8_t, kAllDTypes.size()> kDTypeSizes = {
    1, 1, 1, 4, 4, 8, 8, 2, 2, 4, 8, 2, 2, 1, 1, 1, 1, 1, 1, 1};

// Bytes an element. `dtype` must be valid.
constexpr size_t SizeOf(DType dtype) {
  return kDTypeSizes[static_cast<size_t>(dtype)];
}

constexpr bool IsFloat8(DType dtype) {
  return dtype >= DType::kFloat8E4M3Fn && dtype <= DType::kFloat8E8M0Fnu;
}

constexpr bool IsFloating(DType dtype) {
  return (dtype >= DType::kFloat16 && dtype <= DType::kFloat64) ||
         IsFloat8(dtype) || dtype == DType::kFloat4E2M1FnX2;
}

class BFloat16;
class Float16;

// The dtype of a C++ element type. char and std::byte are uint8, so that hosts
// agree whether or not their char is signed.
template <typename Element>
constexpr DType DTypeOf() {
  using T = std::remove_cv_t<Element>;
  if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, Float16>) {
    return DType::kFloat16;
  } else if constexpr (std::is_same_v<T, BFloat16>) {
    return DType::kBFloat16;
  } else if constexpr (std::is_same_v<T, char> ||
                       std::is_same_v<T, std::byte>) {
    return DType::kUint8;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) == 1) {
    return std::is_signed_v<T> ? DType::kInt8 : DType::kUint8;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) == 2) {
    return std::is_signed_v<T> ? DType::kInt16 : DType::kUint16;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) == 4) {
    return std::is_signed_v<T> ? DType::kInt32 : DType::kUint32;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    return std::is_signed_v<T> ? DType::kInt64 : DType::kUint64;
  } else if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else {
    static_assert(std::is_same_v<T, double>, "No dtype holds this type.");
    return DType::kFloat64;
  }
}

// PyTorch's name: "float32", "bfloat16", "float8_e4m3fn" and so on. "unknown"
// for a value outside the enum.
std::string_view Name(DType dtype);

// Takes those names in any letter case, and the usual other ones: "float",
// "half", "fp16", "bf16", "double", "int".
absl::StatusOr<DType> ParseDType(std::string_view text);

}  // namespace weft

#endif  // WEFT_TENSOR_DTYPE_H_
