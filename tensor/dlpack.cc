#include "weft/tensor/dlpack.h"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/dtype.h"

namespace weft {
namespace {

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(
      absl::StrCat("cannot import a DLPack tensor ", parts...));
}

DLDataTypeCode CodeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return kDLBool;
    case DType::kInt8:
    case DType::kInt16:
    case DType::kInt32:
    case DType::kInt64:
      return kDLInt;
    case DType::kUint8:
    case DType::kUint16:
    case DType::kUint32:
    case DType::kUint64:
      return kDLUInt;
    case DType::kBFloat16:
      return kDLBfloat;
    case DType::kFloat16:
    case DType::kFloat32:
    case DType::kFloat64:
      return kDLFloat;
    case DType::kFloat8E4M3Fn:
      return kDLFloat8_e4m3fn;
    case DType::kFloat8E4M3Fnuz:
      return kDLFloat8_e4m3fnuz;
    case DType::kFloat8E5M2:
      return kDLFloat8_e5m2;
    case DType::kFloat8E5M2Fnuz:
      return kDLFloat8_e5m2fnuz;
    case DType::kFloat8E8M0Fnu:
      return kDLFloat8_e8m0fnu;
    case DType::kFloat4E2M1FnX2:
      return kDLFloat4_e2m1fn;
    case DType::kFloat8E5M3Fnu:  // DLPack has no code for it.
      break;
  }
  return kDLOpaqueHandle;
}

DLDataType Describe(DType dtype) {
  const uint16_t lanes = dtype == DType::kFloat4E2M1FnX2 ? 2 : 1;
  return {.code = static_cast<uint8_t>(CodeOf(dtype)),
          .bits = static_cast<uint8_t>(8 * SizeOf(dtype) / lanes),
          .lanes = lanes};
}

DLDevice Describe(const Device& device) {
  if (&device == &Device::Host()) return {kDLCPU, 0};
  const std::string_view name = device.name();
  const size_t colon = name.find(':');
  const std::string_view kind = name.substr(0, colon);
  int index = 0;
  if (!absl::SimpleAtoi(name.substr(colon + 1), &index)) index = 0;
  if (kind == "cuda") return {kDLCUDA, index};
  return {kind == "hip" ? kDLROCM : kDLExtDev, index};
}

absl::StatusOr<DType> FindDType(DLDataType type) {
  for (const DType dtype : kAllDTypes) {
    const DLDataType known = Describe(dtype);
    if (type.code == known.code && type.bits == known.bits &&
        type.lanes == known.lanes) {
      return dtype;
    }
  }
  return Refuse("with type code ", int{type.code}, ", ", int{type.bits},
                " bits and ", type.lanes,
                " lanes: Weft has no such dtype; to move it, view it as uint8");
}

absl::StatusOr<Device*> FindDevice(DLDevice place, const DeviceFinder& find) {
  const DLDeviceType type = place.device_type;
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) {
    return &Device::Host();
  }
  const auto refuse = [&](std::string_view reason) {
    return Refuse("on device ", place.device_id, " of DLDeviceType ",
                  static_cast<int>(type), ": ", reason);
  };
  if (find == nullptr) {
    return refuse("pass a function that finds it, such as cuda::GetDevice");
  }
  WEFT_ASSIGN_OR_RETURN(Device* const device, find(place.device_id));
  if (device == nullptr) return refuse("no device was found");
  const DLDevice found = Describe(*device);
  // Every GPU reaches managed memory.
  if (found.device_type != (type == kDLCUDAManaged ? kDLCUDA : type) ||
      found.device_id != place.device_id) {
    return refuse(absl::StrCat("that is not ", device->name()));
  }
  return device;
}

template <typename Managed>
std::shared_ptr<void> Own(Managed* managed) {
  return std::shared_ptr<Managed>(managed, [](Managed* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
}

absl::StatusOr<Tensor> Import(const DLTensor& source, const DeviceFinder& find,
                              WrapOptions options) {
  if (source.ndim < 0) return Refuse("with ", source.ndim, " dimensions");
  if (source.ndim > 0 && source.shape == nullptr) {
    return Refuse("without a shape");
  }
  WEFT_ASSIGN_OR_RETURN(const DType dtype, FindDType(source.dtype));
  WEFT_ASSIGN_OR_RETURN(options.device, FindDevice(source.device, find));
  const auto dimensions = static_cast<size_t>(source.ndim);
  // Before DLPack 1.2, null meant dense.
  if (source.strides != nullptr) options.strides = {source.strides, dimensions};
  void* const data =
      source.data == nullptr
          ? nullptr
          : static_cast<std::byte*>(source.data) + source.byte_offset;
  return Tensor::Wrap(data, dtype, {source.shape, dimensions},
                      std::move(options));
}

template <typename Managed>
Managed* Export(const Tensor& tensor) {
  struct Holder {
    Tensor tensor;
    std::array<int64_t, Tensor::kMaxDimensions> shape, strides;
    Managed managed;
  };
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): set below.
  auto* const holder = new Holder{.tensor = tensor};
  const absl::Span<const int64_t> shape = tensor.shape();
  // Unsigned, since the extents of an empty tensor may multiply to anything.
  uint64_t stride = 1;
  for (size_t i = shape.size(); i-- > 0;) {
    holder->shape[i] = shape[i];
    holder->strides[i] = static_cast<int64_t>(stride);
    stride *= static_cast<uint64_t>(std::max<int64_t>(shape[i], 1));
  }
  // The offset stays in the pointer: several frameworks ignore or refuse
  // byte_offset.
  holder->managed.dl_tensor = {
      .data = tensor.numel() == 0 ? nullptr : tensor.data(),
      .device = Describe(tensor.device()),
      .ndim = static_cast<int32_t>(shape.size()),
      .dtype = Describe(tensor.dtype()),
      .shape = holder->shape.data(),
      .strides = holder->strides.data(),
      .byte_offset = 0};
  holder->managed.manager_ctx = holder;
  holder->managed.deleter = [](Managed* self) {
    delete static_cast<Holder*>(self->manager_ctx);
  };
  return &holder->managed;
}

}  // namespace

absl::StatusOr<Tensor> FromDLPack(DLManagedTensorVersioned* managed,
                                  const DeviceFinder& find) {
  if (managed == nullptr) return Refuse("from a null pointer");
  std::shared_ptr<void> owner = Own(managed);
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    return Refuse("of version ", managed->version.major, ".",
                  managed->version.minor, "; ask its producer for version ",
                  DLPACK_MAJOR_VERSION);
  }
  return Import(
      managed->dl_tensor, find,
      {.owner = std::move(owner),
       .read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0});
}

absl::StatusOr<Tensor> FromDLPack(DLManagedTensor* managed,
                                  const DeviceFinder& find) {
  if (managed == nullptr) return Refuse("from a null pointer");
  return Import(managed->dl_tensor, find, {.owner = Own(managed)});
}

DLManagedTensorVersioned* ToDLPack(const Tensor& tensor) {
  auto* const managed = Export<DLManagedTensorVersioned>(tensor);
  managed->version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  managed->flags = tensor.read_only() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
  return managed;
}

absl::StatusOr<DLManagedTensor*> ToLegacyDLPack(const Tensor& tensor) {
  if (tensor.read_only()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot export ", tensor.ToString(),
        " as a DLManagedTensor, which cannot say that it is read-only; use "
        "ToDLPack(), or export a copy"));
  }
  return Export<DLManagedTensor>(tensor);
}

}  // namespace weft
