// A TCP proxy that holds every byte for a while, to stand in for distance where
// the kernel has no netem. It limits no rate.

#ifndef WEFT_TESTING_LAB_DELAY_PROXY_H_
#define WEFT_TESTING_LAB_DELAY_PROXY_H_

#include <list>
#include <memory>
#include <thread>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/net/endpoint.h"
#include "weft/net/socket.h"

namespace weft::lab {

class DelayProxy {
 public:
  // Listens on a free port of `target`'s address, and adds half of `round_trip`
  // in each direction.
  static absl::StatusOr<std::unique_ptr<DelayProxy>> Start(
      const Endpoint& target, absl::Duration round_trip);
  ~DelayProxy();

  Endpoint endpoint() const { return listener_.local_endpoint(); }

 private:
  struct Session;

  DelayProxy(net::Socket listener, const net::SocketAddress& target,
             absl::Duration delay);

  const net::Socket listener_;
  std::list<Session> sessions_;
  std::jthread acceptor_;
};

}  // namespace weft::lab

#endif  // WEFT_TESTING_LAB_DELAY_PROXY_H_
