#include "weft/job/accelerator.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/job/vendors.h"

namespace weft {
namespace {

using VendorOr = absl::StatusOr<std::shared_ptr<ccl::Vendor>>;

absl::Status Unmet(const JobOptions& options, const absl::Status& cause) {
  const std::string wish =
      VendorOf(options.backend) != nullptr
          ? absl::StrCat("WEFT_BACKEND is ", Name(options.backend))
          : absl::StrCat("WEFT_DEVICE asks for ", options.device.kind);
  return {cause.code(), absl::StrCat(wish, ", but ", cause.message())};
}

bool Allows(const DeviceChoice& choice, std::string_view kind) {
  return choice.kind == "auto" || choice.kind == "gpu" || choice.kind == kind;
}

VendorOr CheckGiven(const JobOptions& options) {
  if (!Allows(options.device, options.vendor->name())) {
    return absl::InvalidArgumentError(
        absl::StrCat("this program's devices are ", options.vendor->name()));
  }
  WEFT_RETURN_IF_ERROR(options.vendor->CountDevices().status());
  return options.vendor;
}

// The first that fits and has a device. Of the others, one that the program was
// built with has the more telling error.
VendorOr Search(const JobOptions& options) {
  if (const KnownVendor* const named = VendorOf(options.backend)) {
    if (Allows(options.device, named->device)) return named->Find();
    return absl::InvalidArgumentError(absl::StrCat(
        "WEFT_DEVICE is ", options.device.kind, ", not ", named->device));
  }
  absl::Status no_device;
  absl::Status left_out;
  for (const KnownVendor& known : KnownVendors()) {
    if (!Allows(options.device, known.device)) continue;
    VendorOr vendor = known.Find();
    if (vendor.ok()) return vendor;
    (known.Link().ok() ? no_device : left_out).Update(vendor.status());
  }
  no_device.Update(left_out);
  no_device.Update(absl::InvalidArgumentError("no vendor has such devices"));
  return no_device;
}

}  // namespace

VendorOr FindVendor(const JobOptions& options) {
  const std::string& kind = options.device.kind;
  const bool needs_library = VendorOf(options.backend) != nullptr;
  if (kind == "host") {
    if (!needs_library) return nullptr;
    return Unmet(options,
                 absl::InvalidArgumentError("WEFT_DEVICE is the host"));
  }
  VendorOr vendor = options.vendor ? CheckGiven(options) : Search(options);
  if (vendor.ok()) return vendor;
  if (kind == "auto" && !needs_library) return nullptr;
  return Unmet(options, vendor.status());
}

absl::StatusOr<Accelerator> FindAccelerator(const JobOptions& options,
                                            int local_rank) {
  Accelerator found = {.vendor = options.vendor};
  if (found.vendor == nullptr) return found;
  WEFT_ASSIGN_OR_RETURN(const int count, found.vendor->CountDevices());
  const absl::StatusOr<Device*> device = found.vendor->GetDevice(
      options.device.index.value_or(local_rank % count));
  if (!device.ok()) return Unmet(options, device.status());
  found.device = *device;

  if (options.backend == BackendKind::kAuto) {
    found.library = found.vendor->LoadLibrary().value_or(nullptr);
  } else if (VendorOf(options.backend) != nullptr) {
    const auto library = found.vendor->LoadLibrary();
    if (!library.ok()) return Unmet(options, library.status());
    found.library = *library;
    if (found.library->name() != Name(options.backend)) {
      return Unmet(options, absl::InvalidArgumentError(absl::StrCat(
                                "the library for ", found.device->name(),
                                " is ", found.library->name())));
    }
  }
  return found;
}

}  // namespace weft
