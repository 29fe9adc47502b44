// The backend for TCP. Gloo moves the bytes, and Weft's algorithms and kernels
// run on top, since Gloo's own neither keep the result promises nor abort.
//
// Gloo's connections are not authenticated. Each port accepts one connection,
// while the group is being made, and only token holders are told its number.

#ifndef WEFT_PROCESS_GROUP_GLOO_GLOO_BACKEND_H_
#define WEFT_PROCESS_GROUP_GLOO_GLOO_BACKEND_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/net/port_range.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/rendezvous.h"

namespace weft::gloo {

// `address` is a numeric address of this host: see net/address.h. `peers` are
// the ranks to connect to, in order, and each must name this rank in turn. The
// collectives need all the other ranks; Transfer and RouteTo do not. With
// `ports`, it takes one of those for each peer until that peer is connected.
absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, const std::string& address,
    std::vector<int> peers, const std::optional<PortRange>& ports = {});

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_GLOO_BACKEND_H_
