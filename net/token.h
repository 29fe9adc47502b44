// Secrets that admit a job's ranks, and nobody else.

#ifndef WEFT_NET_TOKEN_H_
#define WEFT_NET_TOKEN_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace weft {

// 128 bits from the kernel's random source, as 32 hexadecimal digits.
absl::StatusOr<std::string> NewToken();

// Compares in a time that does not depend on where the two differ.
bool TokensMatch(std::string_view a, std::string_view b);

}  // namespace weft

#endif  // WEFT_NET_TOKEN_H_
