// Chooses among the kernels that this build has.

#ifndef WEFT_MOE_KERNELS_BUILTIN_KERNELS_H_
#define WEFT_MOE_KERNELS_BUILTIN_KERNELS_H_

#include "weft/moe/kernels.h"
#include "weft/tensor/device.h"

namespace weft::moe {

// Null if it has none for `device`.
const Kernels* BuiltinKernels(const Device& device);

// Its address is null in a build without CUDA, as in job/linked/linked.h.
[[gnu::weak]] const Kernels& LinkedCudaKernels();

}  // namespace weft::moe

#endif  // WEFT_MOE_KERNELS_BUILTIN_KERNELS_H_
