// The instruction sets that the reduction kernels are compiled for. Include it
// before any Highway header.
//
// Each target is one more compilation of every kernel, and Highway's other
// x86-64 and Arm64 targets add nothing that these kernels use.

#ifndef WEFT_TENSOR_REDUCE_REDUCE_TARGETS_H_
#define WEFT_TENSOR_REDUCE_REDUCE_TARGETS_H_

#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS \
  (~(HWY_SSE2 | HWY_AVX2 | HWY_AVX3 | HWY_NEON_WITHOUT_AES))

#endif  // WEFT_TENSOR_REDUCE_REDUCE_TARGETS_H_
