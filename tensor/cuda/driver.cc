#include "weft/tensor/cuda/driver.h"

#include <dlfcn.h>

#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"

namespace weft::cuda {
namespace {

absl::StatusOr<Driver> Load() {
  void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  const std::string absence = library == nullptr ? dlerror() : "";
  Driver driver;
  const char* missing = nullptr;
  // As if the program were linked to it: what is preloaded comes first.
  const auto find = [&]<typename Pointer>(const char* name, Pointer& function) {
    void* symbol = dlsym(RTLD_DEFAULT, name);
    if (symbol == nullptr && library != nullptr) symbol = dlsym(library, name);
    if (symbol == nullptr && missing == nullptr) missing = name;
    function = reinterpret_cast<Pointer>(symbol);
  };
#define WEFT_CUDA_FIND(name, version, ...) \
  find("cu" #name #version, driver.name);
  WEFT_CUDA_FUNCTIONS(WEFT_CUDA_FIND)
#undef WEFT_CUDA_FIND
  if (missing == nullptr) return driver;
  if (library != nullptr) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the NVIDIA driver is too old: it has no ", missing, "; update it"));
  }
  return absl::FailedPreconditionError(
      absl::StrCat("no NVIDIA driver (", absence,
                   "); install it, or in a container pass a GPU in (docker run "
                   "--gpus all)"));
}

absl::StatusCode CodeOf(Result result) {
  switch (result) {
    case Result::kOutOfMemory:
      return absl::StatusCode::kResourceExhausted;
    case Result::kInvalidValue:
    case Result::kInvalidHandle:
      return absl::StatusCode::kInvalidArgument;
    default:
      return absl::StatusCode::kInternal;
  }
}

std::string_view AdviceFor(Result result) {
  switch (result) {
    case Result::kNotInitialized:
      return kAdviceAfterFork;
    case Result::kIllegalAddress:
    case Result::kLaunchFailed:
    case Result::kAssert:
      return kAdviceAfterFault;
    default:
      return "";
  }
}

}  // namespace

const absl::StatusOr<Driver>& LoadDriver() {
  static const absl::NoDestructor<absl::StatusOr<Driver>> driver(Load());
  return *driver;
}

absl::Status CheckDriver(std::string_view call, Result result) {
  if (result == Result::kSuccess) return absl::OkStatus();
  const char* text = nullptr;
  const char* name = nullptr;
  if (LoadDriver().ok()) {
    LoadDriver()->GetErrorString(result, &text);
    LoadDriver()->GetErrorName(result, &name);
  }
  return {CodeOf(result),
          absl::StrCat(call, " failed: ",
                       text && name ? absl::StrCat(text, " (", name, ")")
                                    : absl::StrCat("CUDA error ",
                                                   static_cast<int>(result)),
                       AdviceFor(result))};
}

absl::Status ExplainNoGpu(Result result, const char* visible_devices) {
  switch (result) {
    case Result::kSuccess:
    case Result::kNoDevice:
      if (visible_devices == nullptr) {
        return absl::NotFoundError(
            "no GPU: the NVIDIA driver is installed, but finds none; in a "
            "container, pass one in (docker run --gpus all)");
      }
      return absl::NotFoundError(absl::StrCat(
          "no GPU: the NVIDIA driver finds none with CUDA_VISIBLE_DEVICES=\"",
          visible_devices, "\""));
    case Result::kStubLibrary:
      return absl::FailedPreconditionError(
          "no NVIDIA driver: libcuda.so.1 is a toolkit's stub; take its folder "
          "out of LD_LIBRARY_PATH");
    case Result::kDriverMismatch:
    case Result::kCompatNotSupported:
      return absl::FailedPreconditionError(
          "the NVIDIA driver's libcuda.so.1 and kernel module differ in "
          "version; reboot after an update, or take cuda/compat off the "
          "loader's path");
    default:
      return absl::FailedPreconditionError(
          absl::StrCat("the NVIDIA driver does not start: ",
                       CheckDriver("cuInit", result).message()));
  }
}

}  // namespace weft::cuda
