#include "weft/job/linked/linked.h"
#include "weft/process_group/ccl/nccl/nccl.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/hip/device.h"

namespace weft {

std::shared_ptr<ccl::Vendor> LinkedRcclVendor() {
  return std::make_shared<ccl::RuntimeVendor>(hip::Devices(),
                                              [] { return nccl::LoadRccl(); });
}

}  // namespace weft
