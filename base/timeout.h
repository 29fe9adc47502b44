// How long Weft waits when nothing says otherwise.

#ifndef WEFT_BASE_TIMEOUT_H_
#define WEFT_BASE_TIMEOUT_H_

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace weft {

inline constexpr absl::Duration kDefaultTimeout = absl::Minutes(10);

// WEFT_TIMEOUT, or kDefaultTimeout without it. It is for waits outside a job,
// whose own options have the timeout of its groups.
absl::StatusOr<absl::Duration> TimeoutFromEnvironment();

}  // namespace weft

#endif  // WEFT_BASE_TIMEOUT_H_
