// The paths that tokens take from their ranks to their experts, as one rank
// sees them. Nothing here communicates.
//
// A token goes straight to each rank of its own cluster that has one of its
// experts. To another cluster it goes once, to its gateway there: the rank of
// its first slot in that cluster. The gateway passes it on to the others. So a
// rank meets tokens in up to three stages: its own, those of the first hop, and
// those of the second. Sums take the same paths backwards.
//
// Each rank tells the others the ids of the tokens that have an expert on them.
// From those alone, both ends of a hop work out its rows in the same order: by
// the token's own rank, and then by its place there.

#ifndef WEFT_MOE_PLAN_ROUTES_H_
#define WEFT_MOE_PLAN_ROUTES_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace weft::moe {

// Of any one buffer, so that a target is an int32.
inline constexpr int64_t kMaxRows = INT32_MAX - 1;

struct ExpertLayout {
  int size() const { return static_cast<int>(clusters.size()); }

  int rank = 0;
  std::vector<int> clusters;  // Of each rank, numbered from 0.
  int64_t experts = 0;        // In equal runs, one for each rank.
  int64_t top_k = 0;
};

// Tokens' ids, top_k for each token, grouped by rank.
struct Manifest {
  std::vector<int64_t> tokens;  // For each rank.
  std::vector<int32_t> ids;
};

struct Stage {
  int64_t rows = 0;
  std::vector<int32_t> targets;  // [rows, top_k], as in an IndexMap.
  // The hop to the next stage, in rows for each rank. Empty in the last stage.
  std::vector<int64_t> sends;
  std::vector<int64_t> receives;
  int64_t onward_rows = 0;  // The sum of `sends`.
};

struct Routes {
  std::vector<Stage> stages;     // Every rank has as many.
  std::vector<int64_t> counts;   // Of each local expert's rows, less padding.
  std::vector<int64_t> offsets;  // Of their first rows, and then of the end.
  std::vector<int32_t> padding;  // The rows that are padding.
};

// What each other rank must be told of this one's tokens, whose ids are valid.
Manifest Announce(const ExpertLayout& layout, absl::Span<const int32_t> ids);

// `heard` is what the others have told this rank.
absl::StatusOr<Routes> FindRoutes(const ExpertLayout& layout,
                                  absl::Span<const int32_t> ids,
                                  const Manifest& heard, int64_t pad_to);

}  // namespace weft::moe

#endif  // WEFT_MOE_PLAN_ROUTES_H_
