// Deadlines on the monotonic clock, which no change of the date can move.

#ifndef WEFT_BASE_DEADLINE_H_
#define WEFT_BASE_DEADLINE_H_

#include <algorithm>
#include <chrono>

#include "absl/time/time.h"

namespace weft {

using Deadline = std::chrono::steady_clock::time_point;

// Longer timeouts count as this one, which leaves the clock room to add it.
inline constexpr absl::Duration kLongestTimeout = absl::Hours(24 * 365 * 10);

inline Deadline DeadlineAfter(absl::Duration timeout) {
  return Deadline::clock::now() +
         absl::ToChronoNanoseconds(
             std::clamp(timeout, absl::ZeroDuration(), kLongestTimeout));
}

// Stands for no deadline, yet can be waited for without overflow.
inline Deadline Never() { return DeadlineAfter(kLongestTimeout); }

inline bool HasPassed(Deadline deadline) {
  return Deadline::clock::now() >= deadline;
}

// Zero once the deadline has passed.
inline absl::Duration TimeUntil(Deadline deadline) {
  return std::max(absl::FromChrono(deadline - Deadline::clock::now()),
                  absl::ZeroDuration());
}

}  // namespace weft

#endif  // WEFT_BASE_DEADLINE_H_
