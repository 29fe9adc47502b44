// A host and a port, as users write them: "node-a:29500" or "[::1]:29500".

#ifndef WEFT_NET_ENDPOINT_H_
#define WEFT_NET_ENDPOINT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

struct Endpoint {
  // Spaces around the text and the host's letter case do not matter. It may be
  // written as PyTorch's are, "tcp://node-a:29500".
  static absl::StatusOr<Endpoint> Parse(std::string_view text);

  std::string ToString() const;

  friend bool operator==(const Endpoint& a, const Endpoint& b) {
    return a.host == b.host && a.port == b.port;
  }

  std::string host;   // A name or an address, without brackets.
  uint16_t port = 0;  // A listener given 0 takes any free port.
};

}  // namespace weft

#endif  // WEFT_NET_ENDPOINT_H_
