// The transport that sends everything through a relay. A rank only dials out.

#ifndef WEFT_PROCESS_GROUP_LINK_RELAY_TRANSPORT_H_
#define WEFT_PROCESS_GROUP_LINK_RELAY_TRANSPORT_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/net/endpoint.h"
#include "weft/process_group/rendezvous.h"
#include "weft/process_group/transport.h"

namespace weft::relay {

// Its peers are the ranks of the rendezvous.
absl::StatusOr<std::shared_ptr<Transport>> Connect(const Rendezvous& rendezvous,
                                                   const Endpoint& relay,
                                                   std::string_view token);

}  // namespace weft::relay

#endif  // WEFT_PROCESS_GROUP_LINK_RELAY_TRANSPORT_H_
