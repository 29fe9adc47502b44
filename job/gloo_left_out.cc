#include "absl/status/status.h"
#include "weft/job/gloo.h"

namespace weft {

bool HasGloo() { return false; }

absl::StatusOr<std::unique_ptr<Backend>> CreateGlooBackend(
    const Rendezvous&, const std::string&, const std::optional<PortRange>&,
    std::vector<int>) {  // NOLINT(performance-unnecessary-value-param): as
                         // declared.
  return absl::FailedPreconditionError(
      "the ranks need Gloo to reach each other, but this program was built "
      "without it; build without --@weft//third_party:with_gloo=false, or keep "
      "each WEFT_CLUSTER to one host, leave WEFT_BACKEND unset, and join the "
      "clusters through a relay (WEFT_RELAY, or weft_run --relay)");
}

}  // namespace weft
