// Connects ranks to each other with Gloo's TCP transport.

#ifndef WEFT_PROCESS_GROUP_GLOO_MESH_H_
#define WEFT_PROCESS_GROUP_GLOO_MESH_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gloo/transport/context.h"
#include "weft/net/port_range.h"
#include "weft/process_group/rendezvous.h"

namespace weft::gloo {

// Listens on `address` alone, on one of `ports` for each peer, and connects to
// `peers`, each of which must name this rank in turn. The context's own
// timeouts never expire, since one that does closes every connection for good.
absl::StatusOr<std::shared_ptr<::gloo::transport::Context>> ConnectMesh(
    const Rendezvous& rendezvous, const std::string& address,
    const std::optional<PortRange>& ports, const std::vector<int>& peers);

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_MESH_H_
