#include "weft/tensor/cuda/status.h"

#include "absl/strings/str_cat.h"
#include "weft/tensor/cuda/driver.h"

namespace weft::cuda {
namespace {

absl::StatusCode CodeOf(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation:
      return absl::StatusCode::kResourceExhausted;
    case cudaErrorInvalidValue:
    case cudaErrorInvalidResourceHandle:
      return absl::StatusCode::kInvalidArgument;
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return absl::StatusCode::kUnimplemented;
    default:
      return absl::StatusCode::kInternal;
  }
}

std::string_view AdviceFor(cudaError_t error) {
  switch (error) {
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return "; add this GPU to --@weft//third_party:cuda_architectures";
    case cudaErrorInsufficientDriver:
      return "; update the NVIDIA driver, or build with an older toolkit "
             "(--@weft//third_party:cuda_toolkit)";
    case cudaErrorInitializationError:
      return kAdviceAfterFork;
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchFailure:
    case cudaErrorAssert:
      return kAdviceAfterFault;
    default:
      return "";
  }
}

}  // namespace

absl::Status Check(cudaError_t error, std::string_view doing,
                   std::string_view device) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();
  return absl::Status(
      CodeOf(error),
      absl::StrCat(device, " failed while ", doing, ": ",
                   cudaGetErrorString(error), " (", cudaGetErrorName(error),
                   ")", AdviceFor(error)));
}

}  // namespace weft::cuda
