#include "weft/process_group/gloo/addresses.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft::gloo {

std::string EncodeAddresses(std::string_view address,
                            const std::vector<std::string>& ends) {
  std::string encoded(address);
  for (const std::string& end : ends) {
    absl::StrAppend(&encoded, " ", absl::Base64Escape(end));
  }
  return encoded;
}

std::optional<PeerAddress> DecodeAddress(std::string_view encoded, int rank,
                                         int size) {
  const std::vector<std::string_view> fields = absl::StrSplit(encoded, ' ');
  PeerAddress entry = {.address = std::string(fields[0])};
  if (std::ssize(fields) != size + 1 ||
      !absl::Base64Unescape(fields[rank + 1], &entry.end) ||
      entry.end.empty()) {
    return std::nullopt;
  }
  return entry;
}

}  // namespace weft::gloo
