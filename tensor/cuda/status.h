// The errors of CUDA's runtime library, which launches kernels, as
// absl::Status.
//
//   WEFT_RETURN_IF_ERROR(Check(cudaGetLastError(), "launching the sort"));

#ifndef WEFT_TENSOR_CUDA_STATUS_H_
#define WEFT_TENSOR_CUDA_STATUS_H_

#include <cuda_runtime_api.h>

#include <string_view>

#include "absl/status/status.h"

namespace weft::cuda {

// It also clears a failure from cudaGetLastError(), where the program would
// take it for one of its own. `device` is a name, for the message.
absl::Status Check(cudaError_t error, std::string_view doing,
                   std::string_view device = "CUDA");

}  // namespace weft::cuda

#endif  // WEFT_TENSOR_CUDA_STATUS_H_
