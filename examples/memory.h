// Where an example keeps the tensors that it communicates. Its model computes
// on the host, so with --device they are copied to the GPU and back. A model
// that computes there would already have them in place.

#ifndef WEFT_EXAMPLES_MEMORY_H_
#define WEFT_EXAMPLES_MEMORY_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/weft.h"

namespace weft::examples {

// Copies block, and follow the device's default stream, where Weft's calls go.
class Memory {
 public:
  explicit Memory(Device& device) : device_(device) {}

  // The values on the device, in a buffer that `name` keeps from step to step.
  // On the host, this is `values` itself.
  absl::StatusOr<Tensor> Put(std::string_view name, const Tensor& values);

  // Returns once `values`, on the host, are those of `tensor`.
  absl::Status Get(const Tensor& tensor, const Tensor& values) {
    return Move(tensor, values);
  }

 private:
  absl::Status Move(const Tensor& from, const Tensor& to);

  Device& device_;
  std::map<std::string, Tensor, std::less<>> buffers_;
};

}  // namespace weft::examples

#endif  // WEFT_EXAMPLES_MEMORY_H_
