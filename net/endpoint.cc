#include "weft/net/endpoint.h"

#include <algorithm>

#include "absl/status/status.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace weft {
namespace {

constexpr std::string_view kScheme = "tcp://";

bool IsHostCharacter(char c) {
  return absl::ascii_isalnum(c) || absl::StrContains(".-_:%", c);
}

}  // namespace

absl::StatusOr<Endpoint> Endpoint::Parse(std::string_view text) {
  const auto refuse = [text](std::string_view why) {
    return absl::InvalidArgumentError(absl::StrCat(
        "\"", absl::CHexEscape(text), "\" is not an endpoint: ", why,
        "; expected host:port, such as node-a:29500 or [::1]:29500"));
  };
  std::string_view all = absl::StripAsciiWhitespace(text);
  if (absl::StartsWithIgnoreCase(all, kScheme)) {
    all.remove_prefix(kScheme.size());
    if (all.ends_with('/')) all.remove_suffix(1);
  }
  if (absl::StrContains(all, "://")) return refuse("the only scheme is tcp://");
  const size_t colon = all.rfind(':');
  if (colon == std::string_view::npos || all.ends_with(']')) {
    return refuse("it has no port");
  }

  std::string_view host = all.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) {
    host = host.substr(1, host.size() - 2);
  } else if (absl::StrContains(host, ':')) {
    return refuse("an IPv6 address goes in brackets");
  }
  if (host.empty()) return refuse("it has no host");
  if (!std::all_of(host.begin(), host.end(), IsHostCharacter)) {
    return refuse("the host is neither a name nor an address");
  }

  const std::string_view digits = all.substr(colon + 1);
  uint32_t port = 0;
  if (!std::all_of(digits.begin(), digits.end(), absl::ascii_isdigit) ||
      !absl::SimpleAtoi(digits, &port) || port > UINT16_MAX) {
    return refuse("the port is not a number from 0 to 65535");
  }

  // What follows a % is an interface's name, in which case does matter.
  const size_t zone = std::min(host.find('%'), host.size());
  return Endpoint{
      .host = absl::StrCat(absl::AsciiStrToLower(host.substr(0, zone)),
                           host.substr(zone)),
      .port = static_cast<uint16_t>(port)};
}

std::string Endpoint::ToString() const {
  return absl::StrContains(host, ':') ? absl::StrCat("[", host, "]:", port)
                                      : absl::StrCat(host, ":", port);
}

}  // namespace weft
