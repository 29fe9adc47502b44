// Plain sockets on loopback, for tests that play the other end by hand.

#ifndef WEFT_NET_TEST_SOCKETS_H_
#define WEFT_NET_TEST_SOCKETS_H_

#include <sys/socket.h>

#include <array>
#include <thread>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/fork.h"
#include "weft/net/endpoint.h"
#include "weft/net/resolve.h"
#include "weft/net/socket.h"

namespace weft::testing {

// Far longer than anything that should happen takes, even on a busy machine.
inline constexpr absl::Duration kTestTimeout = absl::Seconds(30);

inline Deadline TestDeadline() { return DeadlineAfter(kTestTimeout); }

inline net::SocketAddress AddressOf(const Endpoint& endpoint) {
  return net::Resolve(endpoint, TestDeadline()).value().front();
}

inline net::Socket ListenOnLoopback() {
  return net::Socket::Listen(AddressOf({.host = "127.0.0.1"})).value();
}

inline net::Socket ConnectTo(const Endpoint& endpoint) {
  return net::Socket::Connect(AddressOf(endpoint), TestDeadline()).value();
}

inline absl::StatusOr<net::Socket> AwaitClient(const net::Socket& listener) {
  for (const Deadline deadline = TestDeadline();;) {
    absl::StatusOr<net::Socket> socket = listener.Accept();
    if (socket.ok() || HasPassed(deadline)) return socket;
    std::this_thread::yield();
  }
}

// Discards input. Returns whether the other end closed the connection.
inline bool IsDropped(const net::Socket& socket) {
  std::array<char, 4096> buffer;
  absl::Status status;
  while (status.ok()) {
    status = socket.ReadSome(absl::MakeSpan(buffer), TestDeadline()).status();
  }
  return absl::IsUnavailable(status);
}

// A port that refuses connections and that the kernel gives to nobody else,
// though a server can still bind it by number.
class ReservedPort {
 public:
  ReservedPort()
      : socket_(CloseOnForkDescriptor::Open(
            [] { return socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0); })) {
    const int on = 1;
    setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    const net::SocketAddress any = AddressOf({.host = "127.0.0.1"});
    if (bind(socket_.get(), any.get(), any.size()) == 0) {
      endpoint_ = net::SocketAddress::OfSocket(socket_.get()).ToEndpoint();
    }
  }

  const Endpoint& endpoint() const { return endpoint_; }

 private:
  CloseOnForkDescriptor socket_;
  Endpoint endpoint_;
};

}  // namespace weft::testing

#endif  // WEFT_NET_TEST_SOCKETS_H_
