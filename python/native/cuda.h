// CUDA as the backend sees it, if the wheel has it.

#ifndef WEFT_PYTHON_NATIVE_CUDA_H_
#define WEFT_PYTHON_NATIVE_CUDA_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/tensor/device.h"

namespace weft::python {

// PyTorch's current stream on a GPU. Like PyTorch's own, it is never destroyed.
// Its address is null in a build without CUDA, as in job/linked/linked.h.
[[gnu::weak]] absl::StatusOr<Stream*> LinkedCudaStream(int index);

// Likewise, but a build without CUDA gives an error that says what to do.
inline absl::StatusOr<Stream*> CurrentCudaStream(int index) {
  if (&LinkedCudaStream != nullptr) return LinkedCudaStream(index);
  return absl::InvalidArgumentError(
      "this wheel takes only CPU tensors; build //python:wheel with "
      "--config=cuda");
}

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_CUDA_H_
