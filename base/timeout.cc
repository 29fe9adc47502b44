#include "weft/base/timeout.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "weft/base/parse.h"
#include "weft/base/variable.h"

namespace weft {

absl::StatusOr<absl::Duration> TimeoutFromEnvironment() {
  const std::string text = GetVariable("WEFT_TIMEOUT");
  if (text.empty()) return kDefaultTimeout;
  absl::StatusOr<absl::Duration> timeout = ParseTimeout(text);
  if (timeout.ok()) return timeout;
  return absl::InvalidArgumentError(
      absl::StrCat("WEFT_TIMEOUT: ", timeout.status().message()));
}

}  // namespace weft
