// For tests: the 8-bit floats, as lists of their values that are searched for
// the nearest. It shares no code with the library, and is thread-safe.

#ifndef WEFT_TENSOR_REDUCE_REFERENCE_FLOAT8_H_
#define WEFT_TENSOR_REDUCE_REFERENCE_FLOAT8_H_

#include <cstdint>

#include "weft/tensor/dtype.h"

namespace weft::testing {

// What FromFloat8() and ToFloat8() must give.
double ReferenceFromFloat8(DType dtype, uint8_t bits);
uint8_t ReferenceToFloat8(DType dtype, double value);

}  // namespace weft::testing

#endif  // WEFT_TENSOR_REDUCE_REFERENCE_FLOAT8_H_
