#include "weft/process_group/core/scratch.h"

#include <algorithm>
#include <array>
#include <bit>
#include <new>

#include "absl/base/no_destructor.h"
#include "absl/base/thread_annotations.h"
#include "weft/base/mutex.h"

namespace weft {
namespace {

constexpr std::align_val_t kAlignment{2 * kPageSkew};

// The blocks that were returned last. Their capacities are powers of two.
class Pool {
 public:
  static Pool& Get() {
    static absl::NoDestructor<Pool> pool;
    return *pool;
  }

  std::byte* Take(size_t capacity) {
    {
      const MutexLock lock(mutex_);
      for (size_t i = count_; i-- > 0;) {
        if (blocks_[i].capacity == capacity) return Remove(i);
      }
    }
    return static_cast<std::byte*>(operator new(kPageSkew + capacity,
                                                kAlignment));
  }

  void Put(std::byte* memory, size_t capacity) {
    const MutexLock lock(mutex_);
    blocks_[count_++] = {memory, capacity};
    total_ += capacity;
    // A call's largest block is most of what it needs.
    largest_ = std::max(largest_, capacity);
    while (count_ == blocks_.size() || total_ > std::max(kKept, 2 * largest_)) {
      operator delete(Remove(0), kAlignment);
    }
  }

 private:
  static constexpr size_t kKept = 32 << 20;

  struct Block {
    std::byte* memory;
    size_t capacity;
  };

  std::byte* Remove(size_t index) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const Block block = blocks_[index];
    std::shift_left(blocks_.begin() + index, blocks_.begin() + count_--, 1);
    total_ -= block.capacity;
    return block.memory;
  }

  Mutex mutex_;
  std::array<Block, 64> blocks_ ABSL_GUARDED_BY(mutex_) = {};  // Oldest first.
  size_t count_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t total_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t largest_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace

void Scratch::Grow(size_t size) {
  Release();
  const size_t capacity = std::bit_ceil(std::max(size, kPageSkew));
  block_ = Pool::Get().Take(capacity);
  capacity_ = capacity;
}

void Scratch::Return() {
  Pool::Get().Put(std::exchange(block_, nullptr), std::exchange(capacity_, 0));
}

}  // namespace weft
