#include "weft/moe/plan/planner.h"

#include <atomic>
#include <map>
#include <memory>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/moe/arguments.h"
#include "weft/moe/kernels.h"
#include "weft/moe/plan/call_signature.h"
#include "weft/moe/plan/capacity.h"
#include "weft/moe/plan/routes.h"
#include "weft/moe/plan_data.h"

namespace weft::moe {
namespace {

absl::Status Check(const Tensor& ids, const Experts& experts, int ranks) {
  using absl::InvalidArgumentError;
  WEFT_RETURN_IF_ERROR(CheckExperts(experts.count));
  if (experts.count % ranks != 0) {
    return InvalidArgumentError(
        absl::StrCat(experts.count, " experts cannot be shared equally among ",
                     ranks, " ranks; give the number on all ranks together"));
  }
  if (experts.capacity.value_or(0) < 0) {
    return InvalidArgumentError(absl::StrCat("capacity is ", *experts.capacity,
                                             "; leave it unset for no limit"));
  }
  if (experts.capacity_rule > CapacityRule::kFair) {
    return InvalidArgumentError(absl::StrCat(
        "capacity_rule is ", static_cast<int>(experts.capacity_rule),
        ", which is not a weft::moe::CapacityRule"));
  }
  if (experts.pad_to < 1 || experts.pad_to > kMaxRows) {
    return InvalidArgumentError(absl::StrCat(
        "pad_to is ", experts.pad_to, "; it must be from 1 to ", kMaxRows));
  }
  if (AsMatrix(ids).width == 0) {
    return Wrong("ids", ids,
                 "its shape must be [tokens, top_k], with top_k 1 or more");
  }
  if (ids.numel() > kMaxRows || AsMatrix(ids).width > kMaxRows) {
    return Wrong("ids", ids, absl::StrCat("the limit is ", kMaxRows, " ids"));
  }
  return absl::OkStatus();
}

std::vector<int> NumberClusters(absl::Span<const Member> members) {
  std::map<std::string_view, int> numbers;
  std::vector<int> clusters;
  for (const Member& member : members) {
    clusters.push_back(
        numbers.try_emplace(member.cluster, numbers.size()).first->second);
  }
  return clusters;
}

// Each rank asks the experts' ranks for room, and keeps what they grant.
absl::Status ApplyCapacity(ProcessGroup& group, const Experts& experts,
                           std::vector<int32_t>& ids,
                           const CallOptions& options) {
  std::vector<int64_t> counts(experts.count);
  for (const int32_t id : ids) {
    if (id != kDropped) ++counts[id];
  }
  const Tensor in_place = View(counts);
  WEFT_RETURN_IF_ERROR(group.AllToAll(in_place, in_place, options).Wait());
  const int64_t local = experts.count / group.size();
  std::vector<int64_t> room(local, *experts.capacity);
  if (experts.capacity_rule == CapacityRule::kFair) {
    LimitFairly(counts, room, group.rank() * local);
  } else {
    Limit(counts, std::move(room));
  }
  WEFT_RETURN_IF_ERROR(group.AllToAll(in_place, in_place, options).Wait());
  Prune(ids, std::move(counts));
  return absl::OkStatus();
}

}  // namespace

int64_t NextSerial() {
  static std::atomic<int64_t> last = 0;
  return ++last;
}

absl::StatusOr<Plan> NegotiatePlan(ProcessGroup& group, const Tensor& ids,
                                   const Experts& experts, int64_t maker,
                                   const RunOptions& options) {
  WEFT_RETURN_IF_ERROR(Check(ids, experts, group.size()));
  auto plan = std::make_shared<Plan::Data>();
  plan->maker = maker;
  plan->top_k = AsMatrix(ids).width;
  WEFT_ASSIGN_OR_RETURN(plan->ids, ReadIds(ids, experts.count, options));

  const CallOptions call = {.timeout = options.timeout};
  const CallSignature signature = {
      .call = Call::kMakePlan,
      .experts = experts.count,
      .top_k = plan->top_k,
      .capacity = experts.capacity.value_or(CallSignature::kNone),
      .capacity_rule = static_cast<int64_t>(experts.capacity_rule),
      .serial = NextSerial()};
  if (experts.capacity) {
    WEFT_RETURN_IF_ERROR(Agree(group, signature, {}, call).status());
    WEFT_RETURN_IF_ERROR(ApplyCapacity(group, experts, plan->ids, call));
  }
  const ExpertLayout layout = {group.rank(), NumberClusters(group.members()),
                               experts.count, plan->top_k};
  Manifest told = Announce(layout, plan->ids);
  WEFT_ASSIGN_OR_RETURN(const std::vector<CallSignature> all,
                        Agree(group, signature, told.tokens, call));
  plan->number = all[0].serial;

  Manifest heard;
  std::vector<int64_t> sends;
  std::vector<int64_t> receives;
  for (int rank = 0; rank < group.size(); ++rank) {
    heard.tokens.push_back(all[rank].tokens);
    sends.push_back(told.tokens[rank] * plan->top_k);
    receives.push_back(heard.tokens[rank] * plan->top_k);
  }
  heard.ids.resize(std::reduce(receives.begin(), receives.end()));
  WEFT_RETURN_IF_ERROR(
      group.AllToAllV(View(told.ids), sends, View(heard.ids), receives, call)
          .Wait());
  WEFT_ASSIGN_OR_RETURN(plan->routes,
                        FindRoutes(layout, plan->ids, heard, experts.pad_to));
  return Plan(std::move(plan));
}

}  // namespace weft::moe
