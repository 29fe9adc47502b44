#include "weft/testing/harness/layout.h"

namespace weft::testing {

JobOptions Layout::OptionsFor(int rank) const {
  const size_t cluster = clusters[rank] - 'a';
  return {
      .rank = rank,
      .world_size = size(),
      .cluster = {clusters[rank]},
      .host = std::string("host-") + (hosts.empty() ? '0' : hosts[rank]),
      .backend =
          cluster < backends.size() ? backends[cluster] : BackendKind::kAuto,
      .device = {.kind = "host"},
      // Longer than any test may take, so that none passes by timing out.
      .timeout = absl::Hours(1),
  };
}

}  // namespace weft::testing
