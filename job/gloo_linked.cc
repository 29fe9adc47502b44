#include <utility>

#include "weft/job/gloo.h"
#include "weft/process_group/gloo/gloo_backend.h"

namespace weft {

bool HasGloo() { return true; }

absl::StatusOr<std::unique_ptr<Backend>> CreateGlooBackend(
    const Rendezvous& rendezvous, const std::string& address,
    const std::optional<PortRange>& ports, std::vector<int> peers) {
  return gloo::CreateBackend(rendezvous, address, std::move(peers), ports);
}

}  // namespace weft
