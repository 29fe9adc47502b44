#include "weft/moe/kernels/builtin_kernels.h"

#include "weft/moe/kernels/host_kernels.h"

namespace weft::moe {

const Kernels* BuiltinKernels(const Device& device) {
  if (&device == &Device::Host()) return &HostKernels();
  if (&LinkedCudaKernels != nullptr && device.name().starts_with("cuda:")) {
    return &LinkedCudaKernels();
  }
  return nullptr;
}

}  // namespace weft::moe
