#include "weft/net/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "weft/base/deadline.h"
#include "weft/base/fork.h"
#include "weft/base/status_macros.h"
#include "weft/net/resolve.h"

namespace weft {
absl::StatusOr<std::vector<NetworkInterface>> ListInterfaces(
    bool with_disabled) {
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) {
    return absl::ErrnoToStatus(errno, "cannot list the network interfaces");
  }
  std::vector<NetworkInterface> interfaces;
  for (const ifaddrs* item = list; item != nullptr; item = item->ifa_next) {
    if (item->ifa_addr == nullptr) continue;
    if ((item->ifa_flags & IFF_UP) == 0 && !with_disabled) continue;
    const int family = item->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    interfaces.push_back(
        {.name = item->ifa_name,
         .address = net::SocketAddress::From(*item->ifa_addr).ToEndpoint().host,
         .loopback = (item->ifa_flags & IFF_LOOPBACK) != 0,
         .running = (item->ifa_flags & IFF_RUNNING) != 0});
  }
  freeifaddrs(list);
  return interfaces;
}

namespace {

std::string Describe(const std::vector<NetworkInterface>& interfaces) {
  return absl::StrJoin(interfaces, ", ",
                       [](std::string* out, const NetworkInterface& interface) {
                         absl::StrAppend(out, interface.name, " (",
                                         interface.address, ")");
                       });
}

// The first address of the preferred family. Link-local ones come last: their
// zone means nothing on another host.
std::string Best(const std::vector<std::string>& addresses, bool prefer_ipv6) {
  const auto cost = [prefer_ipv6](const std::string& address) {
    return std::pair(absl::StrContains(address, '%'),
                     IsIpv6(address) != prefer_ipv6);
  };
  return *std::min_element(
      addresses.begin(), addresses.end(),
      [&](const auto& a, const auto& b) { return cost(a) < cost(b); });
}

absl::StatusOr<std::vector<net::SocketAddress>> ResolveHost(
    std::string_view host) {
  // Looking up a route needs a port, and any will do.
  return net::Resolve({.host = std::string(host), .port = 9}, Never());
}

// The addresses of this host that an interface, address or name stands for.
std::vector<std::string> Match(
    std::string_view spec, const std::vector<NetworkInterface>& interfaces) {
  std::vector<std::string> found;
  for (const NetworkInterface& interface : interfaces) {
    if (absl::EqualsIgnoreCase(interface.name, spec)) {
      found.push_back(interface.address);
    }
  }
  if (!found.empty()) return found;

  const bool bracketed = spec.starts_with('[') && spec.ends_with(']');
  const auto resolved =
      ResolveHost(bracketed ? spec.substr(1, spec.size() - 2) : spec);
  if (!resolved.ok()) return found;
  for (const net::SocketAddress& candidate : *resolved) {
    std::string address = candidate.ToEndpoint().host;
    // All of 127.0.0.0/8 is local, though only one address is listed.
    if (address.starts_with("127.") ||
        std::any_of(interfaces.begin(), interfaces.end(),
                    [&](const auto& i) { return i.address == address; })) {
      found.push_back(std::move(address));
    }
  }
  return found;
}

}  // namespace

absl::StatusOr<std::string> LocalAddress(std::string_view spec,
                                         bool prefer_ipv6) {
  spec = absl::StripAsciiWhitespace(spec);
  WEFT_ASSIGN_OR_RETURN(const auto interfaces, ListInterfaces());
  for (const std::string_view item :
       absl::StrSplit(spec, ',', absl::SkipWhitespace())) {
    const std::vector<std::string> found =
        Match(absl::StripAsciiWhitespace(item), interfaces);
    if (!found.empty()) return Best(found, prefer_ipv6);
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", spec,
      "\" is not an interface, an address or a name of this host, which has ",
      Describe(interfaces)));
}

absl::StatusOr<std::string> LocalAddressToward(std::string_view host) {
  WEFT_ASSIGN_OR_RETURN(const auto addresses, ResolveHost(host));
  int error = 0;
  for (const net::SocketAddress& address : addresses) {
    // Connecting a datagram socket picks the route and sends nothing.
    const auto probe = CloseOnForkDescriptor::Open(
        [&] { return socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
    if (probe.get() >= 0 &&
        connect(probe.get(), address.get(), address.size()) == 0) {
      return net::SocketAddress::OfSocket(probe.get()).ToEndpoint().host;
    }
    error = errno;
  }
  return absl::ErrnoToStatus(
      error, absl::StrCat("this host has no route to \"", host, "\""));
}

absl::StatusOr<std::string> ExternalAddress() {
  WEFT_ASSIGN_OR_RETURN(const auto interfaces, ListInterfaces());
  std::vector<std::string> found;
  for (const NetworkInterface& interface : interfaces) {
    if (interface.running && !interface.loopback) {
      found.push_back(interface.address);
    }
  }
  if (!found.empty()) return Best(found, /*prefer_ipv6=*/false);
  return absl::NotFoundError(
      absl::StrCat("no interface of this host leads to other hosts; it has ",
                   Describe(interfaces)));
}

bool IsLoopback(std::string_view address) {
  const std::string text(address);
  if (in_addr v4; inet_pton(AF_INET, text.c_str(), &v4) == 1) {
    return ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
  }
  in6_addr v6;
  return inet_pton(AF_INET6, text.c_str(), &v6) == 1 &&
         (IN6_IS_ADDR_LOOPBACK(&v6) ||
          (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == IN_LOOPBACKNET));
}

bool IsIpv6(std::string_view address) {
  const std::string text(address.substr(0, address.find('%')));
  in6_addr v6;
  return inet_pton(AF_INET6, text.c_str(), &v6) == 1;
}

}  // namespace weft
