#include "weft/job/bootstrap/location.h"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/net/address.h"
#include "weft/net/resolve.h"

namespace weft {
namespace {

std::string FirstWord(const char* path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// Machines that were restored from one snapshot have one boot id, so the
// hostname counts too.
std::string NetworkIdentity() {
  const std::string boot = FirstWord("/proc/sys/kernel/random/boot_id");
  std::error_code error;
  const std::string name_space =
      std::filesystem::read_symlink("/proc/thread-self/ns/net", error);
  if (boot.empty() || error) return "";
  return absl::StrCat(FirstWord("/proc/sys/kernel/hostname"), "/", boot, "/",
                      name_space);
}

// The local end of the route to `address`, if there is one beyond loopback.
std::string ExternalAddressToward(const std::string& address) {
  if (address.empty()) return "";
  const std::string local = LocalAddressToward(address).value_or("");
  return IsLoopback(local) ? "" : local;
}

}  // namespace

Location Location::OfThisProcess(std::string_view launcher_host) {
  Location location = {.network = NetworkIdentity()};
  if (launcher_host.empty()) return location;
  const auto resolved = net::Resolve({std::string(launcher_host), 0}, Never());
  if (!resolved.ok()) return location;
  for (const net::SocketAddress& candidate : *resolved) {
    const std::string address = candidate.ToEndpoint().host;
    location.own_address = ExternalAddressToward(address);
    if (location.own_address.empty()) continue;
    location.launcher_address = address;
    break;
  }
  return location;
}

absl::StatusOr<std::string> ReachableAddress(absl::Span<const Location> ranks) {
  const Location& self = ranks.front();
  const auto is_remote = [&](const Location& rank) {
    return self.network.empty() || rank.network != self.network;
  };
  if (std::ranges::none_of(ranks, is_remote)) return "127.0.0.1";

  const auto remote = std::ranges::find_if(
      ranks.begin() + 1, ranks.end(), [&](const Location& rank) {
        return is_remote(rank) && !rank.own_address.empty();
      });
  // If the launcher's store is on this host, that rank has shown what works,
  // whatever this host calls itself.
  if (remote != ranks.end() && LocalAddress(remote->launcher_address).ok()) {
    return remote->launcher_address;
  }
  if (!self.own_address.empty()) return self.own_address;
  if (remote != ranks.end()) {
    std::string address = ExternalAddressToward(remote->own_address);
    if (!address.empty()) return address;
  }
  return ExternalAddress();
}

}  // namespace weft
