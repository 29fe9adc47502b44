#include "weft/moe/plan/call_signature.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/moe/plan.h"

namespace weft::moe {
namespace {

std::string_view DTypeName(int64_t dtype) {
  return Name(static_cast<DType>(dtype));
}

// Says what `a` has in the first respect in which it differs from `b`, if any.
std::string Contrast(const CallSignature& a, const CallSignature& b) {
  using absl::StrCat;
  if (a.call != b.call) return StrCat("called ", Name(a.call));
  if (a.experts != b.experts) return StrCat("passed ", a.experts, " experts");
  if (a.top_k != b.top_k) return StrCat("passed top-", a.top_k, " ids");
  if (a.capacity != b.capacity) {
    return a.capacity == CallSignature::kNone
               ? "passed no capacity"
               : StrCat("passed capacity ", a.capacity);
  }
  if (a.capacity_rule != b.capacity_rule) {
    return a.capacity_rule == static_cast<int64_t>(CapacityRule::kFair)
               ? "passed the fair capacity rule"
               : "passed the rank-order capacity rule";
  }
  if (a.plan != b.plan) return StrCat("passed plan #", a.plan);
  if (a.dtype != b.dtype) return StrCat("passed ", DTypeName(a.dtype));
  if (a.width != b.width) return StrCat("passed hidden size ", a.width);
  if (a.scale_dtype != b.scale_dtype || a.scale_width != b.scale_width) {
    if (a.scale_dtype == CallSignature::kNone) return "passed no scales";
    return StrCat("passed scales of ", DTypeName(a.scale_dtype), "[",
                  a.scale_width, "] a row");
  }
  if (a.narrow_partials != b.narrow_partials) {
    return a.narrow_partials == 1 ? "set narrow_partials"
                                  : "did not set narrow_partials";
  }
  return "";
}

Tensor View(std::vector<CallSignature>& signatures) {
  return Tensor::Borrow(
      signatures.data(), DType::kInt64,
      signatures.size() * (sizeof(CallSignature) / sizeof(int64_t)));
}

}  // namespace

std::string_view Name(Call call) {
  switch (call) {
    case Call::kMakePlan:
      return "make_plan";
    case Call::kDispatch:
      return "dispatch";
    case Call::kCombine:
      return "combine";
    case Call::kDispatchBackward:
      return "dispatch_backward";
    case Call::kCombineBackward:
      return "combine_backward";
  }
  return "something else";
}

absl::StatusOr<std::vector<CallSignature>> Agree(
    ProcessGroup& group, const CallSignature& mine,
    absl::Span<const int64_t> tokens, const CallOptions& options) {
  std::vector<CallSignature> sent(group.size(), mine);
  std::vector<CallSignature> all(group.size());
  for (size_t i = 0; i < tokens.size(); ++i) sent[i].tokens = tokens[i];
  WEFT_RETURN_IF_ERROR(group.AllToAll(View(sent), View(all), options).Wait());
  for (int rank = 1; rank < group.size(); ++rank) {
    const std::string difference = Contrast(all[rank], all[0]);
    if (difference.empty()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        "on group \"", group.name(), "\", ", Describe(group.members(), rank),
        " ", difference, ", rank 0 ", Contrast(all[0], all[rank])));
  }
  return all;
}

}  // namespace weft::moe
