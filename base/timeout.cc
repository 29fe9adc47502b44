#include "weft/base/timeout.h"

#include <cstdlib>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "weft/base/parse.h"

namespace weft {

absl::StatusOr<absl::Duration> TimeoutFromEnvironment() {
  const std::string_view text = absl::StripAsciiWhitespace(
      absl::NullSafeStringView(std::getenv("WEFT_TIMEOUT")));
  if (text.empty()) return kDefaultTimeout;
  absl::StatusOr<absl::Duration> timeout = ParseTimeout(text);
  if (timeout.ok()) return timeout;
  return absl::InvalidArgumentError(
      absl::StrCat("WEFT_TIMEOUT: ", timeout.status().message()));
}

}  // namespace weft
