#include "weft/tensor/runtime_devices.h"

#include <cstdlib>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/device/runtime_device.h"

namespace weft {
namespace {

// What limits the devices that this process sees, for the end of an error.
std::string Visibility(const Runtime& runtime) {
  const char* const variable = runtime.traits().visibility_variable;
  const char* const value = variable ? std::getenv(variable) : nullptr;
  return value ? absl::StrCat(", with ", variable, "=\"", value, "\"") : "";
}

}  // namespace

RuntimeDevices::RuntimeDevices(std::unique_ptr<Runtime> runtime)
    : runtime_(std::move(runtime)) {}

absl::StatusOr<int> RuntimeDevices::Count() {
  absl::StatusOr<int> count = runtime_->CountDevices();
  // These two say what is missing already.
  if (absl::IsFailedPrecondition(count.status()) ||
      absl::IsNotFound(count.status())) {
    return count;
  }
  if (!count.ok()) {
    return absl::FailedPreconditionError(absl::StrCat(
        "no ", name(), " device can be used: ", count.status().message(),
        "; is its driver loaded?"));
  }
  if (*count > 0) return count;
  return absl::NotFoundError(absl::StrCat("this process sees no ", name(),
                                          " device", Visibility(*runtime_)));
}

absl::StatusOr<Device*> RuntimeDevices::Get(int index) {
  const MutexLock lock(mutex_);
  if (const auto found = open_.find(index); found != open_.end()) {
    return found->second.get();
  }
  WEFT_ASSIGN_OR_RETURN(const int count, Count());
  if (index < 0 || index >= count) {
    return absl::OutOfRangeError(
        absl::StrCat("there is no ", name(), ":", index, ": this process sees ",
                     count, ", numbered from 0", Visibility(*runtime_)));
  }
  WEFT_ASSIGN_OR_RETURN(auto device, RuntimeDevice::Open(*runtime_, index));
  return (open_[index] = std::move(device)).get();
}

absl::StatusOr<std::unique_ptr<Stream>> RuntimeDevices::WrapStream(
    Device& device, void* stream) {
  auto* const own = dynamic_cast<RuntimeDevice*>(&device);
  if (own == nullptr || &own->runtime() != runtime_.get()) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot use a stream of ", name(), " on ", device.name()));
  }
  return own->WrapStream(stream);
}

}  // namespace weft
