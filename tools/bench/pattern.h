// The data that ranks put in, and what must come out.
//
// An input is a hash of its source and position, so any rank can work out any
// result alone, by plain scalar arithmetic that shares nothing with the
// library's kernels. Floating-point inputs are whole numbers small enough that
// no partial result rounds. A result is thus the same in any order and on any
// topology, and is compared bit for bit. float8_e8m0fnu holds only powers of
// two, so its sums have one term that is too large for the others to change.

#ifndef WEFT_TOOLS_BENCH_PATTERN_H_
#define WEFT_TOOLS_BENCH_PATTERN_H_

#include <cstddef>
#include <cstdint>
#include <optional>

#include "weft/weft.h"

namespace weft::bench {

class Pattern {
 public:
  // In place of a source: the reduction of all of them.
  static constexpr int kReduced = -1;

  // `op` is absent if the data is only moved.
  Pattern(DType dtype, std::optional<ReduceOp> op, int sources, uint64_t seed);

  // Writes `count` of a source's elements, from element `first` on.
  void Fill(int source, int64_t first, int64_t count, std::byte* out) const;

  // Writes the opposite of every bit that Fill would.
  void Poison(int source, int64_t first, int64_t count, std::byte* out) const;

  // How many of the `count` elements at `data` differ from what Fill writes.
  int64_t CountWrong(int source, int64_t first, int64_t count,
                     const std::byte* data) const;

 private:
  // An integer, or the whole number that a floating-point element holds.
  int64_t Input(int source, int64_t index) const;
  int64_t Combine(int64_t a, int64_t b) const;
  // The element's bits, in the low bytes.
  uint64_t Element(int source, int64_t index) const;
  void Write(int source, int64_t first, int64_t count, uint64_t flipped,
             std::byte* out) const;

  const DType dtype_;
  const std::optional<ReduceOp> op_;
  const int sources_;
  const uint64_t seed_;
};

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_PATTERN_H_
