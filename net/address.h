// Choosing which of this host's addresses to use. Addresses are numeric text,
// such as "10.0.0.7" or "fd00::7". None of these functions sends a packet,
// apart from what resolving a name takes.

#ifndef WEFT_NET_ADDRESS_H_
#define WEFT_NET_ADDRESS_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

struct NetworkInterface {
  std::string name;
  std::string address;
  bool loopback = false;
  bool running = false;  // Whether its link is up.
};

// One entry for each address of each interface.
absl::StatusOr<std::vector<NetworkInterface>> ListInterfaces(
    bool with_disabled = false);

// The local address that `spec` stands for: an interface's name, one of this
// host's addresses, or a hostname that resolves to one. Of a list with commas,
// the first that this host has counts. Where there is a choice, IPv6 is taken
// if `prefer_ipv6`. An error lists the interfaces.
absl::StatusOr<std::string> LocalAddress(std::string_view spec,
                                         bool prefer_ipv6 = false);

// The local address of the route to `host`.
absl::StatusOr<std::string> LocalAddressToward(std::string_view host);

// The address of the first interface that is up and is not loopback.
absl::StatusOr<std::string> ExternalAddress();

bool IsLoopback(std::string_view address);
bool IsIpv6(std::string_view address);

}  // namespace weft

#endif  // WEFT_NET_ADDRESS_H_
