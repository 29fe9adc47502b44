// What the ranks of a group must agree on before an MoE call moves any rows.
// The group's own check sees only dtypes and sizes, which two different plans
// or shapes can share.

#ifndef WEFT_MOE_PLAN_CALL_SIGNATURE_H_
#define WEFT_MOE_PLAN_CALL_SIGNATURE_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/process_group/process_group.h"

namespace weft::moe {

enum class Call : int64_t {
  kMakePlan,
  kDispatch,
  kCombine,
  kDispatchBackward,
  kCombineBackward,
};

// "dispatch", "combine_backward" and so on.
std::string_view Name(Call call);

// It travels as int64s. A call leaves alone the fields that it has no use for.
struct CallSignature {
  static constexpr int64_t kNone = -1;

  Call call = Call::kMakePlan;
  int64_t experts = kNone;
  int64_t top_k = kNone;
  int64_t capacity = kNone;
  int64_t capacity_rule = kNone;
  int64_t plan = kNone;
  int64_t dtype = kNone;
  int64_t width = kNone;
  int64_t scale_dtype = kNone;
  int64_t scale_width = kNone;
  int64_t narrow_partials = kNone;

  // These are not compared, and may differ.
  int64_t serial = 0;  // The sender's number for a new plan.
  int64_t rounds = 0;  // See rounds.h.
  int64_t tokens = 0;  // How many it will announce to the receiver.
};

// A collective. Returns each rank's call signature, or on every rank the same
// error. `tokens` is empty, or has that field's value for each rank.
absl::StatusOr<std::vector<CallSignature>> Agree(
    ProcessGroup& group, const CallSignature& mine,
    absl::Span<const int64_t> tokens, const CallOptions& options);

}  // namespace weft::moe

#endif  // WEFT_MOE_PLAN_CALL_SIGNATURE_H_
