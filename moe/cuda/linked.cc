#include "weft/moe/cuda/kernels.h"
#include "weft/moe/kernels/builtin_kernels.h"

namespace weft::moe {

const Kernels& LinkedCudaKernels() { return CudaKernels(); }

}  // namespace weft::moe
