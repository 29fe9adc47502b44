// What a rank publishes so that its peers can connect to it with Gloo.

#ifndef WEFT_PROCESS_GROUP_GLOO_ADDRESSES_H_
#define WEFT_PROCESS_GROUP_GLOO_ADDRESSES_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::gloo {

// `ends` has, for each rank, Gloo's own bytes for where this rank awaits it.
std::string EncodeAddresses(std::string_view address,
                            const std::vector<std::string>& ends);

// The part of that which concerns one reader.
struct PeerAddress {
  std::string address;
  std::string end;
};

// Nothing unless `encoded` is for `size` ranks and awaits `rank`.
std::optional<PeerAddress> DecodeAddress(std::string_view encoded, int rank,
                                         int size);

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_ADDRESSES_H_
