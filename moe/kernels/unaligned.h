// Access to the elements of host tensors, which need not be aligned.

#ifndef WEFT_MOE_KERNELS_UNALIGNED_H_
#define WEFT_MOE_KERNELS_UNALIGNED_H_

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace weft::moe {

template <typename T>
T ReadAt(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const std::byte*>(data) + index * sizeof(T),
              sizeof(T));
  return value;
}

template <typename T>
void WriteAt(void* data, int64_t index, T value) {
  std::memcpy(static_cast<std::byte*>(data) + index * sizeof(T), &value,
              sizeof(T));
}

// An element of int64 if `wide`, else of int32.
inline int64_t ReadInteger(const void* data, bool wide, int64_t index) {
  return wide ? ReadAt<int64_t>(data, index) : ReadAt<int32_t>(data, index);
}

}  // namespace weft::moe

#endif  // WEFT_MOE_KERNELS_UNALIGNED_H_
