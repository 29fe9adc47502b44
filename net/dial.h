// Connecting to a server that may not have started yet.

#ifndef WEFT_NET_DIAL_H_
#define WEFT_NET_DIAL_H_

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/net/endpoint.h"
#include "weft/net/socket.h"

namespace weft::net {

// Tries each address of `endpoint` until one connects and `handshake` returns
// OK for it. `timeout` covers all of that, and resolving. If `handshake` gives
// Unavailable the attempts go on; its other errors end them. Errors call the
// server `name`, such as "the store". The socket's liveness timeout is
// `timeout`.
absl::StatusOr<Socket> Dial(
    std::string_view name, const Endpoint& endpoint, absl::Duration timeout,
    absl::FunctionRef<absl::Status(const Socket&, Deadline)> handshake);

}  // namespace weft::net

#endif  // WEFT_NET_DIAL_H_
