// How weft_bench and compare time calls on one rank.

#ifndef WEFT_TOOLS_BENCH_TIMING_H_
#define WEFT_TOOLS_BENCH_TIMING_H_

#include <algorithm>
#include <cstdint>
#include <ctime>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/base/status_macros.h"

namespace weft::bench {

// One rank's view of a run of calls, in seconds.
struct Sample {
  double start = 0;  // On the monotonic clock, which a host's ranks share.
  double end = 0;
  double cpu = 0;  // Used by the whole process in between.
};

// The seconds from the first rank's start to the last one's end.
inline double Elapsed(absl::Span<const Sample> ranks) {
  return std::ranges::max(ranks, {}, &Sample::end).end -
         std::ranges::min(ranks, {}, &Sample::start).start;
}

// The process's clock takes a system call, so it is read outside the other.
class Stopwatch {
 public:
  Sample Stop() const {
    return {start_, Seconds(CLOCK_MONOTONIC),
            Seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu_};
  }

 private:
  static double Seconds(clockid_t clock) {
    timespec time = {};
    clock_gettime(clock, &time);
    return static_cast<double>(time.tv_sec) +
           1e-9 * static_cast<double>(time.tv_nsec);
  }

  const double cpu_ = Seconds(CLOCK_PROCESS_CPUTIME_ID);
  const double start_ = Seconds(CLOCK_MONOTONIC);
};

// Times `calls` calls between barriers. The first barrier may wake ranks at
// different times, and the last keeps a rank that is done off the cores.
template <typename Barrier, typename Call>
absl::StatusOr<Sample> Time(int64_t calls, Barrier barrier, Call call) {
  WEFT_RETURN_IF_ERROR(barrier());
  WEFT_RETURN_IF_ERROR(barrier());
  const Stopwatch stopwatch;
  for (int64_t i = 0; i < calls; ++i) WEFT_RETURN_IF_ERROR(call());
  const Sample sample = stopwatch.Stop();
  WEFT_RETURN_IF_ERROR(barrier());
  return sample;
}

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_TIMING_H_
