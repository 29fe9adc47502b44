// A handle to contiguous elements on the host or on an accelerator.
//
//   std::vector<float> values(12);
//   Tensor flat = Tensor::Borrow(absl::MakeSpan(values));
//   WEFT_ASSIGN_OR_RETURN(Tensor matrix,
//                         Tensor::Empty(DType::kBFloat16, {3, 4}));
//
// Copies of a handle share the elements, and neither copying nor borrowing
// allocates. A borrowed tensor owns nothing: its memory must outlive every
// copy and slice. Other tensors keep their memory alive.
//
// As with a span, a const handle does not make the elements const; read_only()
// does. Threads may share a const handle, and must order their own accesses to
// the elements.

#ifndef WEFT_TENSOR_TENSOR_H_
#define WEFT_TENSOR_TENSOR_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/tensor/device.h"
#include "weft/tensor/dtype.h"

namespace weft {

// What Tensor::Wrap() is told about memory, beyond its dtype and shape.
struct WrapOptions {
  // Where the memory is. Null means the host.
  Device* device = nullptr;
  // Held until the tensor's last copy or slice is gone. Null borrows.
  std::shared_ptr<void> owner;
  // In elements, one a dimension, and only to be checked: anything but dense
  // row-major order is refused. Empty vouches for that order.
  absl::Span<const int64_t> strides;
  bool read_only = false;
};

class Tensor {
 public:
  // The shape is stored in the handle, which is why copies do not allocate.
  static constexpr size_t kMaxDimensions = 8;

  // float32[0] on the host.
  Tensor() = default;

  // A one-dimensional view of host memory; read-only if T is const.
  template <typename T>
  static Tensor Borrow(absl::Span<T> elements) {
    Tensor tensor = Borrow(const_cast<std::remove_const_t<T>*>(elements.data()),
                           DTypeOf<T>(), static_cast<int64_t>(elements.size()));
    tensor.read_only_ = std::is_const_v<T>;
    return tensor;
  }

  // The same for raw memory, which need not be aligned. Like a span it trusts
  // its arguments: Wrap() is for those that come from outside.
  static Tensor Borrow(void* data, DType dtype, int64_t numel) {
    Tensor tensor;
    tensor.data_ = data;
    tensor.dtype_ = dtype;
    tensor.numel_ = tensor.shape_[0] = numel;
    return tensor;
  }

  // Allocates uninitialised elements. The shape {} is a scalar.
  static absl::StatusOr<Tensor> Empty(DType dtype,
                                      absl::Span<const int64_t> shape,
                                      Device& device = Device::Host());

  // Views memory that something else allocated, such as another framework's
  // tensor. `data` need not be aligned, and may be null if there are no
  // elements.
  static absl::StatusOr<Tensor> Wrap(void* data, DType dtype,
                                     absl::Span<const int64_t> shape,
                                     WrapOptions options = {});

  // Must not be written through if read_only().
  void* data() const { return data_; }
  DType dtype() const { return dtype_; }
  int64_t numel() const { return numel_; }
  size_t nbytes() const { return static_cast<size_t>(numel_) * SizeOf(dtype_); }
  // Points into this handle.
  absl::Span<const int64_t> shape() const {
    return {shape_.data(), dimensions_};
  }
  Device& device() const { return on_host() ? Device::Host() : *accelerator_; }
  bool on_host() const { return accelerator_ == nullptr; }
  bool read_only() const { return read_only_; }

  // A one-dimensional view of `count` elements from `offset`, in memory order.
  // It shares this tensor's device, owner and read_only().
  absl::StatusOr<Tensor> Slice(int64_t offset, int64_t count) const;

  // The elements, if they are on the host, of type T and aligned for it. T must
  // be const if read_only(). The span does not keep them alive.
  template <typename T>
  absl::StatusOr<absl::Span<T>> AsSpan() const {
    absl::Status status = CheckAccess(DTypeOf<T>(), !std::is_const_v<T>);
    if (!status.ok()) return status;
    return absl::Span<T>(static_cast<T*>(data_), static_cast<size_t>(numel_));
  }

  // "float32[3, 4]", or off the host "float32[3, 4] on cuda:0".
  std::string ToString() const;

 private:
  absl::Status CheckAccess(DType dtype, bool writing) const;

  void* data_ = nullptr;
  int64_t numel_ = 0;
  Device* accelerator_ = nullptr;
  DType dtype_ = DType::kFloat32;
  bool read_only_ = false;
  uint8_t dimensions_ = 1;
  std::shared_ptr<void> owner_;
  std::array<int64_t, kMaxDimensions> shape_ = {};
};

// The memory of a tensor's elements, on whichever device it is. It must not be
// written through if the tensor is read_only().
inline absl::Span<std::byte> BytesIn(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.nbytes()};
}

}  // namespace weft

#endif  // WEFT_TENSOR_TENSOR_H_
