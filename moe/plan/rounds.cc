#include "weft/moe/plan/rounds.h"

#include <algorithm>
#include <numeric>

#include "weft/base/status_macros.h"
#include "weft/moe/arguments.h"
#include "weft/moe/kernels.h"

namespace weft::moe {
namespace {

constexpr int64_t kRoundBytes = 1 << 20;
constexpr int64_t kMostRounds = 4096;

std::vector<int64_t> Offsets(const std::vector<int64_t>& counts) {
  std::vector<int64_t> offsets(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(),
                      int64_t{0});
  return offsets;
}

}  // namespace

int64_t CountRounds(const ProcessGroup& group, const Routes& routes,
                    int64_t row_bytes) {
  const bool one_host = std::ranges::all_of(
      group.members(),
      [](const Member& member) { return member.host_id == 0; });
  if (!one_host || routes.stages.size() != 2) return 0;
  const int64_t rows_each =
      std::max<int64_t>(kRoundBytes / std::max<int64_t>(row_bytes, 1), 1);
  return std::clamp<int64_t>(routes.stages[0].onward_rows / rows_each, 1,
                             kMostRounds);
}

absl::StatusOr<std::vector<Round>> CutIntoRounds(ProcessGroup& group,
                                                 const Routes& routes,
                                                 int64_t top_k, int64_t count,
                                                 const CallOptions& options) {
  const Stage& whole = routes.stages[0];
  const std::vector<int64_t> starts = Offsets(whole.sends);
  // Of ranks that start at one row, only the last has any.
  const auto rank_of = [&](int32_t target) {
    return std::ranges::upper_bound(starts, Onward(target)) - starts.begin() -
           1;
  };

  // A rank's onward rows are in the order of their tokens, so numbering them
  // afresh in that order keeps the two ends in step.
  std::vector<Round> rounds(count);
  std::vector<int64_t> counts(group.size() * count);  // [rank, round]
  for (int64_t i = 0; i < count; ++i) {
    Stage& stage = rounds[i].stage;
    rounds[i].first_token = whole.rows * i / count;
    stage.rows = whole.rows * (i + 1) / count - rounds[i].first_token;
    const auto first = whole.targets.begin() + rounds[i].first_token * top_k;
    stage.targets.assign(first, first + stage.rows * top_k);
    stage.sends.resize(group.size());
    for (const int32_t target : stage.targets) {
      if (target < kDropped) ++stage.sends[rank_of(target)];
    }
    std::vector<int64_t> next = Offsets(stage.sends);
    for (int32_t& target : stage.targets) {
      if (target < kDropped)
        target = Onward(static_cast<int32_t>(next[rank_of(target)]++));
    }
    stage.onward_rows = next.back();
    for (int rank = 0; rank < group.size(); ++rank)
      counts[rank * count + i] = stage.sends[rank];
  }

  WEFT_RETURN_IF_ERROR(
      group.AllToAll(View(counts), View(counts), options).Wait());
  std::vector<int64_t> next = Offsets(whole.receives);
  for (int64_t i = 0; i < count; ++i) {
    rounds[i].first_arrivals = next;
    for (int rank = 0; rank < group.size(); ++rank) {
      next[rank] +=
          rounds[i].stage.receives.emplace_back(counts[rank * count + i]);
    }
  }
  return rounds;
}

}  // namespace weft::moe
