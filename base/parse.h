// Numbers, sizes, durations and names as people type them. Letter case and
// spaces do not matter, and an error says what would have been accepted.

#ifndef WEFT_BASE_PARSE_H_
#define WEFT_BASE_PARSE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft {

// `text` in lower case, without white space around it.
std::string NormalizeName(std::string_view text);

// "1", "true" or "yes"; "0", "false" or "no".
absl::StatusOr<bool> ParseBool(std::string_view text);

absl::StatusOr<int> ParseInt(std::string_view text, int least, int most);

// A whole number of bytes: "512", "64M", "64 MiB", "1.5gb". As in nccl-tests,
// K, M, G and T are powers of 1024 however they are spelled.
absl::StatusOr<int64_t> ParseSize(std::string_view text);

// A finite time above zero: "30s", "5 min", "1h30m", "250ms". A bare number is
// seconds.
absl::StatusOr<absl::Duration> ParseTimeout(std::string_view text);

}  // namespace weft

#endif  // WEFT_BASE_PARSE_H_
