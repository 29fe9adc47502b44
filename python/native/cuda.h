// CUDA as the backend sees it. //third_party:with_cuda chooses the definition.

#ifndef WEFT_PYTHON_NATIVE_CUDA_H_
#define WEFT_PYTHON_NATIVE_CUDA_H_

#include "absl/status/statusor.h"
#include "weft/tensor/device.h"

namespace weft::python {

// PyTorch's current stream on a GPU. Like PyTorch's own, it is never destroyed.
// A build without CUDA gives an error that says what to do.
absl::StatusOr<Stream*> CurrentCudaStream(int index);

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_CUDA_H_
