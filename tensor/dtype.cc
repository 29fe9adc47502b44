#include "weft/tensor/dtype.h"

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/parse.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, kAllDTypes.size()> kNames = {
    "bool",
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "int16",
    "uint16",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e5m3fnu",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
};

constexpr std::pair<std::string_view, DType> kOtherNames[] = {
    {"int", DType::kInt32},     {"long", DType::kInt64},
    {"half", DType::kFloat16},  {"fp16", DType::kFloat16},
    {"f16", DType::kFloat16},   {"bf16", DType::kBFloat16},
    {"float", DType::kFloat32}, {"fp32", DType::kFloat32},
    {"f32", DType::kFloat32},   {"double", DType::kFloat64},
    {"fp64", DType::kFloat64},  {"f64", DType::kFloat64},
    {"short", DType::kInt16},
};

}  // namespace

std::string_view Name(DType dtype) {
  return IsValid(dtype) ? kNames[static_cast<size_t>(dtype)] : "unknown";
}

absl::StatusOr<DType> ParseDType(std::string_view text) {
  const std::string name = NormalizeName(text);
  for (const DType dtype : kAllDTypes) {
    if (name == Name(dtype)) return dtype;
  }
  for (const auto& [other, dtype] : kOtherNames) {
    if (name == other) return dtype;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not a dtype; use one of ",
                   absl::StrJoin(kNames, ", ")));
}

}  // namespace weft
