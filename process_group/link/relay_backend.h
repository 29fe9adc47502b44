// The backend that sends everything through a relay. A rank only dials out.
//
// A sender may run a window ahead of its receiver, which keeps what it has not
// asked for yet and returns credit as it consumes. So a rank can always read
// its connection, no channel or peer holds up another, and a long round trip
// need not idle the link.

#ifndef WEFT_PROCESS_GROUP_LINK_RELAY_BACKEND_H_
#define WEFT_PROCESS_GROUP_LINK_RELAY_BACKEND_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/net/endpoint.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/rendezvous.h"

namespace weft::relay {

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, const Endpoint& relay,
    std::string_view token);

}  // namespace weft::relay

#endif  // WEFT_PROCESS_GROUP_LINK_RELAY_BACKEND_H_
