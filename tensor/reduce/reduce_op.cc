// The names and the check of reductions. Reduce() itself is in reduce.cc.

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/parse.h"
#include "weft/tensor/reduce.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, kAllReduceOps.size()> kNames = {
    "sum", "product", "min", "max", "avg", "bit_and", "bit_or", "bit_xor",
};

constexpr std::pair<std::string_view, ReduceOp> kOtherNames[] = {
    {"prod", ReduceOp::kProduct}, {"mean", ReduceOp::kAvg},
    {"average", ReduceOp::kAvg},  {"and", ReduceOp::kBitAnd},
    {"band", ReduceOp::kBitAnd},  {"or", ReduceOp::kBitOr},
    {"bor", ReduceOp::kBitOr},    {"xor", ReduceOp::kBitXor},
    {"bxor", ReduceOp::kBitXor},
};

bool IsValid(ReduceOp op) { return static_cast<size_t>(op) < kNames.size(); }

}  // namespace

std::string_view Name(ReduceOp op) {
  return IsValid(op) ? kNames[static_cast<size_t>(op)] : "unknown";
}

absl::StatusOr<ReduceOp> ParseReduceOp(std::string_view text) {
  const std::string name = NormalizeName(text);
  for (const ReduceOp op : kAllReduceOps) {
    if (name == Name(op)) return op;
  }
  for (const auto& [other, op] : kOtherNames) {
    if (name == other) return op;
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not a reduction operator; use one of ",
                   absl::StrJoin(kNames, ", ")));
}

absl::Status CheckReduction(DType dtype, ReduceOp op) {
  if (!IsValid(dtype)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "dtype ", static_cast<int>(dtype), " is not a weft::DType"));
  }
  if (!IsValid(op)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "operator ", static_cast<int>(op), " is not a weft::ReduceOp"));
  }
  if (dtype == DType::kFloat4E2M1FnX2) {
    return absl::InvalidArgumentError(
        absl::StrCat(Name(op), " is not defined on ", Name(dtype),
                     ", which packs two values in each element; convert them "
                     "to a wider dtype first"));
  }
  if (op >= ReduceOp::kBitAnd && IsFloating(dtype)) {
    return absl::InvalidArgumentError(
        absl::StrCat(Name(op), " is not defined on ", Name(dtype),
                     "; bitwise operators take integers or bool"));
  }
  if (op == ReduceOp::kAvg && dtype == DType::kBool) {
    return absl::InvalidArgumentError(
        "avg is not defined on bool; use max for any, or min for all");
  }
  return absl::OkStatus();
}

}  // namespace weft
