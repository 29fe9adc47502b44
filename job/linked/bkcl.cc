#include "weft/process_group/ccl/bkcl/bkcl.h"

#include "weft/job/linked/linked.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/xpu/device.h"

namespace weft {

std::shared_ptr<ccl::Vendor> LinkedBkclVendor() {
  return std::make_shared<ccl::RuntimeVendor>(xpu::Devices(), bkcl::Load);
}

}  // namespace weft
