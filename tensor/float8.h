// Conversions between float and the 8-bit floating-point dtypes, whose elements
// are held as bytes.
//
//   uint8_t bits = ToFloat8(DType::kFloat8E4M3Fn, 0.3f);
//   float value = FromFloat8(DType::kFloat8E4M3Fn, bits);  // 0.3125
//
// They give the bits that PyTorch 2.16 does. Any thread may call them.

#ifndef WEFT_TENSOR_FLOAT8_H_
#define WEFT_TENSOR_FLOAT8_H_

#include <cstdint>

#include "weft/tensor/dtype.h"

namespace weft {

// Exact. `dtype` must be IsFloat8().
float FromFloat8(DType dtype, uint8_t bits);

// Rounds to nearest, ties to even. `dtype` must be IsFloat8().
//  - Past the greatest finite value, infinity included, float8_e4m3fn and
//    float8_e5m3fnu saturate, float8_e5m2 gives infinity, and the others NaN.
//  - The two fnuz types have no -0, and give +0.
//  - The two fnu types drop the sign.
//  - float8_e8m0fnu rounds ties up, and gives 2^-127 for zero.
uint8_t ToFloat8(DType dtype, float value);

}  // namespace weft

#endif  // WEFT_TENSOR_FLOAT8_H_
