// The part of Reduce() for the 8-bit floats.

#ifndef WEFT_TENSOR_REDUCE_REDUCE_FLOAT8_H_
#define WEFT_TENSOR_REDUCE_REDUCE_FLOAT8_H_

#include <cstddef>

#include "absl/types/span.h"
#include "weft/tensor/reduce.h"

namespace weft {

// As Reduce(). Does nothing unless `from` or `to` is a float8 type, and the
// other is the same or float32.
void ReduceFloat8(const Reduction& reduction,
                  absl::Span<const void* const> inputs, void* out,
                  size_t count);

}  // namespace weft

#endif  // WEFT_TENSOR_REDUCE_REDUCE_FLOAT8_H_
