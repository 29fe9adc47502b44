// Which of its compiled forms a kernel runs on this processor.

#ifndef WEFT_TENSOR_REDUCE_SIMD_LEVEL_H_
#define WEFT_TENSOR_REDUCE_SIMD_LEVEL_H_

#include <string_view>

namespace weft {

// Highway's name for the instruction set: "AVX2", "AVX3" for AVX-512,
// "NEON...".
std::string_view SimdLevel();

}  // namespace weft

#endif  // WEFT_TENSOR_REDUCE_SIMD_LEVEL_H_
