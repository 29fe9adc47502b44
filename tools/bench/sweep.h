// Which cases a run covers, and how one is measured.

#ifndef WEFT_TOOLS_BENCH_SWEEP_H_
#define WEFT_TOOLS_BENCH_SWEEP_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/tools/bench/layout.h"
#include "weft/tools/bench/options.h"
#include "weft/weft.h"

namespace weft::bench {

struct Measurement {
  double microseconds = 0;  // For one call, averaged over calls and ranks.
  double algbw = 0;         // In 10^9 bytes a second, as is the next.
  double busbw = 0;
  int64_t wrong = 0;  // Elements, on all ranks and in both checked calls.
};

struct Row {
  int64_t wrong() const;

  Case what;
  // Absent where the collective has no such form.
  std::optional<Measurement> out_of_place;
  std::optional<Measurement> in_place;
};

// The cases in order. Refuses a root that `group` lacks, and sizes that would
// not fit in this host's memory.
absl::StatusOr<std::vector<Case>> PlanSweep(const Options& options,
                                            const ProcessGroup& group);

// A collective. Checks a call before the timed ones, and one after them with
// other data, so that nothing left over from an earlier call can pass.
absl::StatusOr<Row> Measure(const Case& c, const Options& options,
                            ProcessGroup& group, Device& device);

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_SWEEP_H_
