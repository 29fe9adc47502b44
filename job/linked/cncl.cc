#include "weft/process_group/ccl/cncl/cncl.h"

#include "weft/job/linked/linked.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/cnrt/device.h"

namespace weft {

std::shared_ptr<ccl::Vendor> LinkedCnclVendor() {
  return std::make_shared<ccl::RuntimeVendor>(cnrt::Devices(), cncl::Load);
}

}  // namespace weft
