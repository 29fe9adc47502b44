// Views of raw memory, which is all that backends see of a tensor.

#ifndef WEFT_PROCESS_GROUP_BYTES_H_
#define WEFT_PROCESS_GROUP_BYTES_H_

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "absl/types/span.h"

namespace weft {

using Bytes = absl::Span<const std::byte>;
using MutableBytes = absl::Span<std::byte>;

inline constexpr size_t kCacheLine = 64;

// The bytes of a trivially copyable object.
template <typename T>
Bytes BytesOf(const T& object) {
  return {reinterpret_cast<const std::byte*>(&object), sizeof(T)};
}

// Up to `size` bytes from `offset` on; empty if `offset` is past the end.
template <typename T>
absl::Span<T> Window(absl::Span<T> bytes, size_t offset, size_t size) {
  return bytes.subspan(std::min(offset, bytes.size()), size);
}

// Part `index` of `bytes` cut into `parts` nearly equal ones. The cuts fall on
// multiples of a cache line, and so never inside an element.
template <typename T>
absl::Span<T> Share(absl::Span<T> bytes, size_t index, size_t parts) {
  const size_t lines = (bytes.size() + kCacheLine - 1) / kCacheLine;
  const size_t size = (lines + parts - 1) / parts * kCacheLine;
  return Window(bytes, index * size, size);
}

// The size of the longest piece.
template <typename Pieces>
size_t Longest(const Pieces& pieces) {
  size_t longest = 0;
  for (const auto& piece : pieces) longest = std::max(longest, piece.size());
  return longest;
}

template <typename Pieces>
size_t TotalSize(const Pieces& pieces) {
  size_t total = 0;
  for (const auto& piece : pieces) total += piece.size();
  return total;
}

// Copies `from` to `to`, which is either the same memory or clear of it.
inline void CopyBytes(Bytes from, std::byte* to) {
  if (!from.empty() && from.data() != to) {
    std::memcpy(to, from.data(), from.size());
  }
}

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_BYTES_H_
