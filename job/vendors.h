// The makers of accelerators that Weft knows, whether or not this program was
// built with them. docs/vendors.md says how to add one.

#ifndef WEFT_JOB_VENDORS_H_
#define WEFT_JOB_VENDORS_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/job/options.h"
#include "weft/process_group/ccl/vendor.h"

namespace weft {

struct KnownVendor {
  // Starts nothing. An error says how to build with this vendor.
  absl::StatusOr<std::shared_ptr<ccl::Vendor>> Link() const;

  // The vendor if this process sees one of its devices, and otherwise why not.
  // It starts the vendor's runtime, which does not survive a fork.
  absl::StatusOr<std::shared_ptr<ccl::Vendor>> Find() const;

  std::string_view maker;   // "Huawei Ascend"
  std::string_view device;  // As in WEFT_DEVICE: "npu".
  BackendKind backend;
  std::shared_ptr<ccl::Vendor> (*linked)();  // Null if it was left out.
  std::string_view library;        // In lower case, it names the build's flag.
  std::string_view sdk_variables;  // Those that locate its SDK, if any.
};

// In the order in which a job looks for devices.
absl::Span<const KnownVendor> KnownVendors();

// Null unless `backend` is a vendor's library.
const KnownVendor* VendorOf(BackendKind backend);

}  // namespace weft

#endif  // WEFT_JOB_VENDORS_H_
