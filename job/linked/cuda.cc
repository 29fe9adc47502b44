#include "weft/job/linked/linked.h"
#include "weft/process_group/ccl/nccl/nccl.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/cuda/device.h"

namespace weft {

std::shared_ptr<ccl::Vendor> LinkedCudaVendor() {
  return std::make_shared<ccl::RuntimeVendor>(cuda::Devices(),
                                              [] { return nccl::Load(); });
}

}  // namespace weft
