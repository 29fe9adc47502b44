#include "weft/examples/memory.h"

#include "weft/tensor/copy.h"

namespace weft::examples {

absl::StatusOr<Tensor> Memory::Put(std::string_view name,
                                   const Tensor& values) {
  if (&device_ == &Device::Host()) return values;
  Tensor& buffer = buffers_[std::string(name)];
  if (buffer.on_host() || buffer.numel() < values.numel()) {
    // Allocating is slow, so there is room for a size that varies.
    WEFT_ASSIGN_OR_RETURN(
        buffer, Tensor::Empty(values.dtype(), {2 * values.numel()}, device_));
  }
  WEFT_ASSIGN_OR_RETURN(
      Tensor tensor, Tensor::Wrap(buffer.data(), values.dtype(), values.shape(),
                                  {.device = &device_}));
  WEFT_RETURN_IF_ERROR(Move(values, tensor));
  return tensor;
}

absl::Status Memory::Move(const Tensor& from, const Tensor& to) {
  Stream& stream = device_.default_stream();
  WEFT_RETURN_IF_ERROR(Copy(from, to, stream));
  // The calls that are queued there have deadlines of their own.
  return stream.Synchronize(absl::InfiniteDuration());
}

}  // namespace weft::examples
