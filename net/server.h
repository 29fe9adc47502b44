// Runs a Service for every client that passes the handshake, on one thread.
//
// A connection that sends anything else, or nothing, is dropped alone, and
// until then holds a buffer of 1 KiB. The service never sees it. One that has
// passed may be idle for ever, as long as its host can be reached.
//
// Connections and their buffers count against the service's budget, if it has
// one: memory_budget.h says what happens at the limit. From 128 connections on,
// the server raises the process's soft descriptor limit by as many as it takes.

#ifndef WEFT_NET_SERVER_H_
#define WEFT_NET_SERVER_H_

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/fork.h"
#include "weft/net/endpoint.h"
#include "weft/net/port_range.h"
#include "weft/net/service.h"

namespace weft::net {

class Server {
 public:
  struct Options {
    // The only address bound. A name stands for its first usable address.
    Endpoint endpoint;
    // May be empty only on loopback.
    std::string token;
    // A peer for which more than this is queued is dropped.
    size_t max_backlog_bytes = size_t{256} << 20;
    absl::Duration handshake_timeout = absl::Seconds(10);
    // Of more connections than this in their handshake, the oldest is dropped.
    // A quarter of the hard descriptor limit counts if it is less.
    size_t max_strangers = 4096;
    // A peer that takes longer than this to finish a message, or to read any of
    // what fills its socket, is dropped. Its own liveness timeout counts if
    // longer.
    absl::Duration stall_timeout = absl::Minutes(10);
    // The ports from which port 0 takes one. By default, any.
    std::optional<PortRange> ports;
    // How long to wait for the endpoint's name to become known. By default it
    // is looked up once.
    std::optional<absl::Duration> resolve_timeout;
  };

  struct Offer {
    Protocol protocol;
    std::shared_ptr<Service> service;
  };

  // A client's hello picks one of the offers. Errors name the server after the
  // first.
  static absl::StatusOr<std::unique_ptr<Server>> Start(
      Options options, std::vector<Offer> offers);

  // Stops serving, gives what is queued up to a second to reach the peers, and
  // closes their connections. Does nothing in a forked child.
  ~Server();

  // The numeric address and the real port.
  const Endpoint& endpoint() const { return endpoint_; }

 private:
  class Loop;

  Server(Endpoint endpoint, std::unique_ptr<Loop> loop);

  const Endpoint endpoint_;
  const ForkDetector origin_;
  std::unique_ptr<Loop> loop_;
};

}  // namespace weft::net

#endif  // WEFT_NET_SERVER_H_
