// From names to socket addresses and back. Thread-safe.

#ifndef WEFT_NET_RESOLVE_H_
#define WEFT_NET_RESOLVE_H_

#include <sys/socket.h>

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/net/endpoint.h"

namespace weft::net {

// A name may appear or move when its host starts, but a name server should not
// be asked more often than this.
inline constexpr absl::Duration kResolveInterval = absl::Seconds(1);

// An IPv4 or IPv6 address and port, as system calls take them.
struct SocketAddress {
  static SocketAddress From(const sockaddr& address);
  static SocketAddress OfSocket(int fd);  // Its local end.

  int family() const { return storage.ss_family; }
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&storage);
  }
  socklen_t size() const;
  Endpoint ToEndpoint() const;  // With a numeric host.
  void SetPort(uint16_t port);

  sockaddr_storage storage{};
};

// At least one address, best first. The resolver cannot be interrupted, so one
// that overruns the deadline is left to finish on a thread of its own.
absl::StatusOr<std::vector<SocketAddress>> Resolve(const Endpoint& endpoint,
                                                   Deadline deadline);

// The same, but asks again for `timeout` while the name is unknown.
absl::StatusOr<std::vector<SocketAddress>> ResolveWithin(
    const Endpoint& endpoint, absl::Duration timeout);

}  // namespace weft::net

#endif  // WEFT_NET_RESOLVE_H_
