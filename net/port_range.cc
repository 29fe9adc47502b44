#include "weft/net/port_range.h"

#include "absl/strings/str_cat.h"
#include "weft/base/parse.h"

namespace weft {

absl::StatusOr<PortRange> PortRange::Parse(std::string_view text) {
  // iptables writes a range with a colon.
  const size_t dash = text.find_first_of("-:");
  const auto first = ParseInt(text.substr(0, dash), 1, UINT16_MAX);
  const auto last = dash == std::string_view::npos
                        ? first
                        : ParseInt(text.substr(dash + 1), 1, UINT16_MAX);
  if (!first.ok() || !last.ok() || *first > *last) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", text,
        "\" is not a range of ports: expected the first and the last, from 1 "
        "to 65535, as in 29600-29700"));
  }
  return PortRange{static_cast<uint16_t>(*first), static_cast<uint16_t>(*last)};
}

std::string PortRange::ToString() const {
  return first == last ? absl::StrCat(first) : absl::StrCat(first, "-", last);
}

}  // namespace weft
