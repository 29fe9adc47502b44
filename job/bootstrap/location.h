// Where a rank is on the network, and so where rank 0 must listen for it.

#ifndef WEFT_JOB_BOOTSTRAP_LOCATION_H_
#define WEFT_JOB_BOOTSTRAP_LOCATION_H_

#include <string>
#include <string_view>
#include <tuple>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace weft {

// A field that is unknown is empty.
struct Location {
  // `launcher_host` is the host by which this process reached the launcher's
  // store, or empty.
  static Location OfThisProcess(std::string_view launcher_host);

  static auto Fields(auto& self) {
    return std::tie(self.network, self.launcher_address, self.own_address);
  }

  // Equal for processes that have one loopback interface.
  std::string network;
  // The two ends of the route to the launcher's store, unless that is loopback.
  std::string launcher_address;
  std::string own_address;
};

// For rank 0, whose location comes first: an address of its host that all the
// ranks can reach. It is loopback if that is enough.
absl::StatusOr<std::string> ReachableAddress(absl::Span<const Location> ranks);

}  // namespace weft

#endif  // WEFT_JOB_BOOTSTRAP_LOCATION_H_
