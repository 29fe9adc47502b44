// What a group's collectives and its messages both use.

#ifndef WEFT_PROCESS_GROUP_CORE_GROUP_PARTS_H_
#define WEFT_PROCESS_GROUP_CORE_GROUP_PARTS_H_

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <ctime>

#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/executor.h"
#include "weft/base/timer.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/core/error_state.h"
#include "weft/process_group/core/flight_recorder.h"

namespace weft {

struct GroupParts {
  Engine& engine;
  Backend& backend;
  ErrorState& errors;
  FlightRecorder& recorder;
  Alarm& alarm;  // Looks for the calls that are late.
  SerialExecutor& callbacks;
  // Lets go of an accelerator's tensors, which may wait for the whole device.
  SerialExecutor& reaper;
};

// The time for a call that moves `size` bytes. Reading the exact clock would
// slow a short call down, so that gets a coarse one, which lags by at most a
// scheduler's tick.
inline constexpr std::chrono::milliseconds kLongestTick(10);
inline Deadline CallTime(size_t size) {
  timespec now = {};
  clock_gettime(size <= (256 << 10) ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC,
                &now);
  return Deadline(std::chrono::seconds(now.tv_sec) +
                  std::chrono::nanoseconds(now.tv_nsec));
}

inline std::chrono::nanoseconds ToNanoseconds(absl::Duration timeout) {
  return std::chrono::nanoseconds(absl::ToInt64Nanoseconds(
      std::clamp(timeout, absl::ZeroDuration(), kLongestTimeout)));
}

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_GROUP_PARTS_H_
