// For tests: what a reduction must give, worked out one element at a time with
// no code from the library, and data to try it on. Both are thread-safe.
//
//   std::vector<std::vector<std::byte>> inputs;
//   for (int rank = 0; rank < size; ++rank) {
//     inputs.push_back(RandomElements(DType::kBFloat16, count, /*seed=*/rank));
//   }
//   EXPECT_EQ(output, ReferenceReduce(reduction, inputs));

#ifndef WEFT_TENSOR_REDUCE_REFERENCE_H_
#define WEFT_TENSOR_REDUCE_REFERENCE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "weft/tensor/dtype.h"
#include "weft/tensor/reduce.h"

namespace weft::testing {

// The bytes that Reduce() must write. There is at least one input, and each has
// the same number of elements of `reduction.from`.
std::vector<std::byte> ReferenceReduce(
    const Reduction& reduction,
    const std::vector<std::vector<std::byte>>& inputs);

// Elements that depend on the arguments alone; a smaller count gives a prefix.
// Integers span their whole range. Floats have full fractions and differ in
// magnitude, so that sums in another order give other bits. About one element
// in 32 is special: an extreme, a zero, a subnormal, an infinity, a NaN with a
// payload, or for bool a true that is not 1.
std::vector<std::byte> RandomElements(DType dtype, size_t count, uint64_t seed);

}  // namespace weft::testing

#endif  // WEFT_TENSOR_REDUCE_REFERENCE_H_
