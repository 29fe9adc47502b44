// Serves a store to TcpStore clients, from one background thread.
//
//   WEFT_ASSIGN_OR_RETURN(
//       std::unique_ptr<TcpStoreServer> server,
//       TcpStoreServer::Start({.endpoint = {"10.0.0.7", 0}, .token = token}));
//   Announce(server->endpoint());
//
// The data lives and dies with this object. A forked child inherits none of its
// sockets, and the destructor does nothing there.

#ifndef WEFT_STORE_TCP_STORE_SERVER_H_
#define WEFT_STORE_TCP_STORE_SERVER_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/net/endpoint.h"
#include "weft/net/port_range.h"
#include "weft/store/limits.h"

namespace weft {
namespace net {
class Server;
}  // namespace net

class TcpStoreServer {
 public:
  struct Options {
    // The only address bound. Port 0 takes any free port.
    Endpoint endpoint = {.host = "127.0.0.1"};
    // What clients must present. May be empty only on loopback.
    std::string token;
    StoreLimits limits;
    // A client that leaves more than this unread is disconnected.
    size_t max_backlog_bytes = size_t{256} << 20;
    // So is a connection that takes longer than this to present the token.
    absl::Duration handshake_timeout = absl::Seconds(10);
    // And a client that stalls in the middle of a request, or with its socket
    // full, for longer than both this and its own timeout.
    absl::Duration stall_timeout = absl::Minutes(10);
    // The ports from which port 0 takes one. By default, any.
    std::optional<PortRange> ports;
    // How long to wait for the endpoint's name to become known. By default it
    // is looked up once.
    std::optional<absl::Duration> resolve_timeout;
  };

  // Clients can connect once this returns. A port in use gives AlreadyExists.
  static absl::StatusOr<std::unique_ptr<TcpStoreServer>> Start(
      const Options& options);

  // Gives the replies and reports that are already queued up to a second to
  // arrive. Clients then see the store as lost; none sees tied keys deleted.
  ~TcpStoreServer();

  // The numeric address and the real port.
  const Endpoint& endpoint() const;

 private:
  explicit TcpStoreServer(std::unique_ptr<net::Server> server);

  const std::unique_ptr<net::Server> server_;
};

}  // namespace weft

#endif  // WEFT_STORE_TCP_STORE_SERVER_H_
