// Two clusters of two ranks, across a link that is shaped to 1 Gbit/s each way.
// The clusters are network namespaces, and the ranks threads in them, so that
// they start each call together whatever the link's delay. The relay runs in
// the first cluster's namespace.

#ifndef WEFT_TOOLS_COMPARISON_TWO_CLUSTERS_H_
#define WEFT_TOOLS_COMPARISON_TWO_CLUSTERS_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/weft.h"

namespace weft::comparison {

inline constexpr int kRanks = 4;
inline constexpr int kClusterSize = 2;

struct LinkRank {
  // For a job that uses the relay only as its store.
  JobOptions options;
  std::string address;     // Of this rank's end of the link.
  Endpoint distant_relay;  // The relay, behind a round trip of 20 ms.

  // Times one call, which every rank makes. The first under a label only warms
  // up, and is not counted.
  std::function<absl::Status(const std::string& label,
                             absl::FunctionRef<absl::Status()> call)>
      measure;
};

// For each call: from the first rank's start to the last one's end, and what
// passed the link in both directions.
struct Series {
  std::vector<double> seconds;
  std::vector<double> wire_bytes;
};

// Runs `body` as each rank, and returns what they measured, by label. The
// process has left this host's network for good from the first call on, and
// must have no other thread then.
absl::StatusOr<std::map<std::string, Series>> RunOnTwoClusters(
    absl::FunctionRef<absl::Status(const LinkRank&)> body);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_TWO_CLUSTERS_H_
