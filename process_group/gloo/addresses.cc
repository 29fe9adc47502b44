#include "weft/process_group/gloo/addresses.h"

#include "weft/base/wire.h"

namespace weft::gloo {

std::string EncodeAddresses(std::string_view address,
                            const std::vector<std::string>& ends) {
  return WireEncode(address, ends);
}

std::optional<PeerAddress> DecodeAddress(std::string_view encoded, int rank,
                                         int size) {
  std::string_view address;
  std::vector<std::string_view> ends;
  if (!WireDecode(encoded, address, ends) || std::ssize(ends) != size ||
      ends[rank].empty()) {
    return std::nullopt;
  }
  return PeerAddress{std::string(address), std::string(ends[rank])};
}

}  // namespace weft::gloo
