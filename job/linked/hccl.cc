#include "weft/process_group/ccl/hccl/hccl.h"

#include "weft/job/linked/linked.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/acl/device.h"

namespace weft {

std::shared_ptr<ccl::Vendor> LinkedHcclVendor() {
  return std::make_shared<ccl::RuntimeVendor>(acl::Devices(), hccl::Load);
}

}  // namespace weft
