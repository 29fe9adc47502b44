// The relay: joins clusters that cannot open connections to each other, but can
// all reach it. On one port it serves a store, and passes data between ranks.
//
//   WEFT_ASSIGN_OR_RETURN(
//       auto relay, RelayServer::Start({.endpoint = {"10.0.0.7", 4000},
//                                       .token = token}));
//
// It serves any number of jobs, from one background thread. What it holds for a
// rank that is slow to read is bounded by its senders' windows, and it goes on
// passing all their other traffic.

#ifndef WEFT_PROCESS_GROUP_LINK_RELAY_SERVER_H_
#define WEFT_PROCESS_GROUP_LINK_RELAY_SERVER_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/net/endpoint.h"
#include "weft/net/port_range.h"

namespace weft {
namespace net {
class Server;
}  // namespace net

class RelayServer {
 public:
  struct Options {
    // The only address bound. Port 0 takes any free port.
    Endpoint endpoint = {.host = "127.0.0.1"};
    // What ranks must present. Required, on loopback too.
    std::string token;
    // A rank that stalls in the middle of a frame, or with its socket full, for
    // longer than both this and its job's timeout is disconnected. Should it go
    // on, it has lost the relay for all of its groups.
    absl::Duration stall_timeout = absl::Minutes(10);
    // The ports from which port 0 takes one. By default, any.
    std::optional<PortRange> ports;
    // How long to wait for the endpoint's name to become known. By default it
    // is looked up once.
    std::optional<absl::Duration> resolve_timeout;
  };

  static absl::StatusOr<std::unique_ptr<RelayServer>> Start(
      const Options& options);

  // Jobs that are still running fail with an error that names the relay.
  ~RelayServer();

  // The numeric address and the real port.
  const Endpoint& endpoint() const;

 private:
  explicit RelayServer(std::unique_ptr<net::Server> server);

  const std::unique_ptr<net::Server> server_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_LINK_RELAY_SERVER_H_
