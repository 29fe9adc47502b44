// Working memory for algorithms. It comes from a pool that all groups share, so
// a run of calls allocates nothing, and an idle group need hold none.

#ifndef WEFT_PROCESS_GROUP_CORE_SCRATCH_H_
#define WEFT_PROCESS_GROUP_CORE_SCRATCH_H_

#include <cstddef>
#include <utility>

#include "weft/process_group/bytes.h"

namespace weft {

// Where in a page working memory starts. Tensors and the kernel's socket
// buffers tend to start near the beginning of one, and on AMD processors a copy
// is ten times slower if its target is a few bytes further into a page than its
// source.
inline constexpr size_t kPageSkew = 2048;

class Scratch {
 public:
  Scratch() = default;
  Scratch(Scratch&& other) noexcept
      : block_(std::exchange(other.block_, nullptr)),
        capacity_(std::exchange(other.capacity_, 0)) {}
  ~Scratch() { Release(); }

  // Uninitialised, aligned to a cache line, and valid until it is asked for
  // more. Throws std::bad_alloc.
  MutableBytes Get(size_t size) {
    if (size > capacity_) Grow(size);
    return {block_ == nullptr ? nullptr : block_ + kPageSkew, size};
  }

  // Gives the memory back to the pool.
  void Release() {
    if (block_ != nullptr) Return();
  }

 private:
  void Grow(size_t size);
  void Return();

  std::byte* block_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_SCRATCH_H_
