// Deadlines on the monotonic clock, which setting the time of day cannot move.

#ifndef WEFT_NET_DEADLINE_H_
#define WEFT_NET_DEADLINE_H_

#include <algorithm>
#include <chrono>

#include "absl/time/time.h"

namespace weft::net {

using Deadline = std::chrono::steady_clock::time_point;

// Takes any timeout. The longest become thirty years, which no conversion
// between clocks overflows.
inline Deadline DeadlineAfter(absl::Duration timeout) {
  return Deadline::clock::now() +
         absl::ToChronoNanoseconds(std::clamp(timeout, absl::ZeroDuration(),
                                              absl::Hours(30 * 365 * 24)));
}

inline Deadline Never() { return DeadlineAfter(absl::InfiniteDuration()); }

inline bool HasPassed(Deadline deadline) {
  return Deadline::clock::now() >= deadline;
}

}  // namespace weft::net

#endif  // WEFT_NET_DEADLINE_H_
