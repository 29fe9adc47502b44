// Sources come first in a link, so among a program's this takes the place of
// the job's own way to find CUDA, whether or not the build has it.

#include "weft/job/cuda.h"
#include "weft/process_group/ccl/nccl/nccl.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/cuda/device.h"

namespace weft {

absl::StatusOr<std::shared_ptr<ccl::Vendor>> CudaVendor() {
  return std::make_shared<ccl::RuntimeVendor>(cuda::Devices(),
                                              [] { return nccl::Load(""); });
}

}  // namespace weft
