// Measures collectives between two clusters of two ranks, across a link that is
// shaped to 1 Gbit/s each way. The clusters are network namespaces, and the
// ranks threads in them. The relay runs in the first cluster's namespace.

#ifndef WEFT_TOOLS_COMPARISON_LINK_H_
#define WEFT_TOOLS_COMPARISON_LINK_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/tools/comparison/method.h"

namespace weft::comparison {

struct Series {
  std::string method;
  Operation operation = Operation::kAllReduce;
  // For each round: from the first rank's start to the last one's end, and what
  // passed the link in both directions.
  std::vector<double> seconds;
  std::vector<double> wire_bytes;
};

// Every round runs each method once on `bytes` of float32, and checks its
// result. One more round comes first, and is not counted. Call lab::OpenLab
// before.
absl::StatusOr<std::vector<Series>> MeasureLink(int64_t bytes, int rounds);

// Medians, against the bare link's rate and the least that must cross it.
std::string FormatLink(const std::vector<Series>& all, int64_t bytes);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_LINK_H_
