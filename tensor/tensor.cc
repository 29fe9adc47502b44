#include "weft/tensor/tensor.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/status_macros.h"

namespace weft {
namespace {

std::string Describe(DType dtype, absl::Span<const int64_t> shape) {
  return absl::StrCat(Name(dtype), "[", absl::StrJoin(shape, ", "), "]");
}

// The number of elements, if both it and their size in bytes fit in an int64_t.
absl::StatusOr<int64_t> CountElements(DType dtype,
                                      absl::Span<const int64_t> shape) {
  const auto refuse = [&](std::string_view reason) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(dtype, shape), " ", reason));
  };
  if (!IsValid(dtype)) return refuse("has a dtype that is not a weft::DType");
  if (shape.size() > Tensor::kMaxDimensions) {
    return refuse(absl::StrCat("has more than ", Tensor::kMaxDimensions,
                               " dimensions; flatten it first"));
  }
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; })) {
    return refuse("has a negative extent; each must be 0 or more");
  }
  if (std::ranges::count(shape, 0) > 0) return 0;

  const auto element_size = static_cast<int64_t>(SizeOf(dtype));
  int64_t bytes = element_size;
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes)) {
      return refuse("would take 2^63 bytes or more; check its shape");
    }
  }
  return bytes / element_size;
}

// A stride that is never taken, that of an extent of 1, may be anything.
// `shape` has at least one element.
bool IsContiguous(absl::Span<const int64_t> shape,
                  absl::Span<const int64_t> strides) {
  int64_t expected = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    if (shape[i] != 1 && strides[i] != expected) return false;
    expected *= shape[i];
  }
  return true;
}

}  // namespace

absl::StatusOr<Tensor> Tensor::Empty(DType dtype,
                                     absl::Span<const int64_t> shape,
                                     Device& device) {
  WEFT_ASSIGN_OR_RETURN(const int64_t numel, CountElements(dtype, shape));
  WEFT_ASSIGN_OR_RETURN(
      std::shared_ptr<void> memory,
      device.Allocate(static_cast<size_t>(numel) * SizeOf(dtype)));
  void* const data = memory.get();
  return Wrap(data, dtype, shape,
              {.device = &device, .owner = std::move(memory)});
}

absl::StatusOr<Tensor> Tensor::Wrap(void* data, DType dtype,
                                    absl::Span<const int64_t> shape,
                                    WrapOptions options) {
  WEFT_ASSIGN_OR_RETURN(const int64_t numel, CountElements(dtype, shape));
  if (data == nullptr && numel > 0) {
    return absl::InvalidArgumentError(
        absl::StrCat(Describe(dtype, shape),
                     " has a null pointer, which only an empty tensor may"));
  }
  if (!options.strides.empty()) {
    const auto refuse = [&](std::string_view reason) {
      return absl::InvalidArgumentError(
          absl::StrCat(Describe(dtype, shape), " has strides [",
                       absl::StrJoin(options.strides, ", "), "]", reason));
    };
    if (options.strides.size() != shape.size()) {
      return refuse("; give one for each dimension");
    }
    if (numel > 0 && !IsContiguous(shape, options.strides)) {
      return refuse(", so it is not contiguous; pass a contiguous copy");
    }
  }

  Tensor tensor = Borrow(data, dtype, numel);
  std::ranges::copy(shape, tensor.shape_.begin());
  tensor.dimensions_ = static_cast<uint8_t>(shape.size());
  if (options.device != &Device::Host()) tensor.accelerator_ = options.device;
  tensor.owner_ = std::move(options.owner);
  tensor.read_only_ = options.read_only;
  return tensor;
}

absl::StatusOr<Tensor> Tensor::Slice(int64_t offset, int64_t count) const {
  if (offset < 0 || count < 0 || offset > numel_ || count > numel_ - offset) {
    return absl::OutOfRangeError(
        absl::StrCat("cannot take ", count, " elements from offset ", offset,
                     " of ", ToString(), ", which has ", numel_));
  }
  Tensor slice = *this;
  slice.data_ = static_cast<std::byte*>(data_) +
                static_cast<size_t>(offset) * SizeOf(dtype_);
  slice.numel_ = slice.shape_[0] = count;
  slice.dimensions_ = 1;
  return slice;
}

std::string Tensor::ToString() const {
  std::string text = Describe(dtype_, shape());
  if (!on_host()) absl::StrAppend(&text, " on ", accelerator_->name());
  return text;
}

absl::Status Tensor::CheckAccess(DType dtype, bool writing) const {
  const auto refuse = [&](std::string_view reason) {
    return absl::InvalidArgumentError(absl::StrCat("cannot view ", ToString(),
                                                   " as a span of ",
                                                   Name(dtype), ": ", reason));
  };
  if (dtype != dtype_) return refuse("the types differ");
  if (!on_host()) return refuse("copy it to the host first");
  if (writing && read_only_) {
    return refuse("it is read-only; ask for const elements");
  }
  if (reinterpret_cast<uintptr_t>(data_) % SizeOf(dtype) != 0) {
    return refuse("it is not aligned; copy it into a Tensor::Empty() first");
  }
  return absl::OkStatus();
}

}  // namespace weft
