// One row of a sweep, and where each of its elements comes from and goes to.

#ifndef WEFT_TOOLS_BENCH_LAYOUT_H_
#define WEFT_TOOLS_BENCH_LAYOUT_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/tools/bench/collective.h"
#include "weft/weft.h"

namespace weft::bench {

struct Case {
  // The largest case of at most `bytes` that divides evenly among the ranks and
  // a list's tensors.
  Case WithSize(int64_t bytes) const;

  int tensors() const {
    return collective.form == Form::kList ? kListLength : 1;
  }

  // nccl-tests' "size" and "count": the bytes of the larger side, and the
  // elements for each rank (on average) if it is split, or else in all.
  int64_t bytes() const;
  int64_t count() const;

  Collective collective;
  int ranks = 1;
  DType dtype = DType::kFloat32;
  std::optional<ReduceOp> op;
  int root = -1;
  int64_t elements = 0;  // In each tensor of the larger side.
};

// One rank's view of one input and its output, in elements.
struct Layout {
  // Elements of the output that come from one place.
  struct Run {
    int source;     // A rank, or Pattern::kReduced.
    int64_t first;  // In the source's input.
    int64_t count;
  };

  Layout(const Case& c, int rank);

  int64_t in_size = 0;
  int64_t out_size = 0;
  // For the uneven forms.
  std::vector<int64_t> in_counts;
  std::vector<int64_t> out_counts;
  // Where the two lie when they share a buffer.
  int64_t in_offset = 0;
  int64_t out_offset = 0;
  // The whole output, in order.
  std::vector<Run> runs;
};

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_LAYOUT_H_
