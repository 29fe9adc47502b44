// The MoE kernels for the host, on the best instruction set that it has. They
// run before they return, and take pointers of any alignment.

#ifndef WEFT_MOE_KERNELS_HOST_KERNELS_H_
#define WEFT_MOE_KERNELS_HOST_KERNELS_H_

#include "weft/moe/kernels.h"

namespace weft::moe {

const Kernels& HostKernels();

}  // namespace weft::moe

#endif  // WEFT_MOE_KERNELS_HOST_KERNELS_H_
