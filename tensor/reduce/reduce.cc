// Compiles the kernels for each instruction set, and calls the best one that
// this processor has.

#include "weft/tensor/reduce.h"

#include <algorithm>
#include <iterator>

#include "weft/tensor/reduce/reduce_float8.h"

// The order matters: foreach_target.h compiles all targets but the baseline,
// and the last line compiles that. The path is the prefixed one, which resolves
// to this file's neighbour in any workspace.
// clang-format off
#include "weft/tensor/reduce/reduce_targets.h"
#define HWY_TARGET_INCLUDE "weft/tensor/reduce/reduce_kernels-inl.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "weft/tensor/reduce/reduce_kernels-inl.h"
// clang-format on

namespace weft {

HWY_EXPORT(RunReduction);

void Reduce(const Reduction& reduction, absl::Span<const void* const> inputs,
            void* out, size_t count) {
  if (HWY_UNLIKELY(std::max(reduction.from, reduction.to) >
                   HWY_NAMESPACE::kLastDType)) {
    return ReduceFloat8(reduction, inputs, out, count);
  }
  // HWY_DYNAMIC_DISPATCH, less its call into libhwy on each use. Where only one
  // target is compiled, the table has just that.
  static const hwy::ChosenTarget& chosen = hwy::GetChosenTarget();
  const auto& table = HWY_DISPATCH_TABLE(RunReduction);
  table[std::size(table) == 1 ? 0 : chosen.GetIndex()](reduction, inputs, out,
                                                       count);
}

}  // namespace weft
