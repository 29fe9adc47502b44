#include "weft/python/native/cuda.h"

namespace weft::python {

absl::StatusOr<Stream*> CurrentCudaStream(int /*index*/) {
  return absl::InvalidArgumentError(
      "this wheel takes only CPU tensors; build //python:wheel with "
      "--config=cuda");
}

}  // namespace weft::python
