#include "weft/job/vendors.h"

#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/job/linked/linked.h"

namespace weft {
namespace {

constexpr KnownVendor kVendors[] = {
    {"NVIDIA", "cuda", BackendKind::kNccl, LinkedCudaVendor, "CUDA", ""},
    {"AMD", "hip", BackendKind::kRccl, LinkedRcclVendor, "rccl", "ROCM_PATH"},
    {"Huawei Ascend", "npu", BackendKind::kHccl, LinkedHcclVendor, "hccl",
     "ASCEND_HOME_PATH"},
    {"Kunlun", "xpu", BackendKind::kBkcl, LinkedBkclVendor, "bkcl",
     "XPU_HOME and XCCL_HOME"},
    {"Cambricon", "mlu", BackendKind::kCncl, LinkedCnclVendor, "cncl",
     "NEUWARE_HOME"},
};

}  // namespace

absl::StatusOr<std::shared_ptr<ccl::Vendor>> KnownVendor::Link() const {
  if (linked != nullptr) return linked();
  const std::string flag = absl::AsciiStrToLower(library);
  return absl::FailedPreconditionError(absl::StrCat(
      "this program was built without ", library, "; ",
      sdk_variables.empty() ? "" : absl::StrCat("set ", sdk_variables, " and "),
      "build it with --config=", flag,
      ", or from another workspace with --@weft//third_party:with_", flag));
}

absl::StatusOr<std::shared_ptr<ccl::Vendor>> KnownVendor::Find() const {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<ccl::Vendor> vendor, Link());
  WEFT_RETURN_IF_ERROR(vendor->CountDevices().status());
  return vendor;
}

absl::Span<const KnownVendor> KnownVendors() { return kVendors; }

const KnownVendor* VendorOf(BackendKind backend) {
  for (const KnownVendor& known : kVendors) {
    if (known.backend == backend) return &known;
  }
  return nullptr;
}

}  // namespace weft
