// The ports on which a process may listen, as a firewall's rule names them.

#ifndef WEFT_NET_PORT_RANGE_H_
#define WEFT_NET_PORT_RANGE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

struct PortRange {
  // Takes "29600-29700", which includes both ends, or a single port.
  static absl::StatusOr<PortRange> Parse(std::string_view text);

  std::string ToString() const;

  int size() const { return last - first + 1; }

  bool operator==(const PortRange& other) const {
    return first == other.first && last == other.last;
  }

  uint16_t first = 1;
  uint16_t last = UINT16_MAX;
};

}  // namespace weft

#endif  // WEFT_NET_PORT_RANGE_H_
