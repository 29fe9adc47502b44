// The CUDA driver, loaded at run time so that a program starts without it.

#ifndef WEFT_TENSOR_CUDA_DRIVER_H_
#define WEFT_TENSOR_CUDA_DRIVER_H_

#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/tensor/cuda/abi.h"

namespace weft::cuda {

// How an error ends, whether the driver or the runtime library reports it.
inline constexpr std::string_view kAdviceAfterFork =
    "; a process cannot use CUDA if it was forked from one that did";
inline constexpr std::string_view kAdviceAfterFault =
    "; an earlier kernel failed, and this process has lost the GPU";

// Loads libcuda.so.1, once, or says why it cannot. It does not call cuInit().
const absl::StatusOr<Driver>& LoadDriver();

// The status of the driver's function named `call`.
absl::Status CheckDriver(std::string_view call, Result result);

// What the host lacks, if the driver loads but cuInit() gave `result` or found
// no GPU. `visible_devices` is CUDA_VISIBLE_DEVICES, or null.
absl::Status ExplainNoGpu(Result result, const char* visible_devices);

}  // namespace weft::cuda

#endif  // WEFT_TENSOR_CUDA_DRIVER_H_
