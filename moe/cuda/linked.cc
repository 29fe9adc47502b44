#include "weft/moe/builtin_kernels.h"
#include "weft/moe/cuda/kernels.h"

namespace weft::moe {

const Kernels& LinkedCudaKernels() { return CudaKernels(); }

}  // namespace weft::moe
