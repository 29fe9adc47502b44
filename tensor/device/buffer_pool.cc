#include "weft/tensor/device/buffer_pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/base/no_destructor.h"
#include "weft/base/status_macros.h"

namespace weft {
namespace {

// Small sizes vary most from call to call, and all get blocks of this size.
constexpr size_t kSmallestBlock = 16 << 10;

}  // namespace

std::shared_ptr<BufferPool> BufferPool::Of(Device& device) {
  if (&device == &Device::Host()) {
    return std::shared_ptr<BufferPool>(new BufferPool(device));
  }
  static Mutex mutex;
  static absl::NoDestructor<std::map<Device*, std::weak_ptr<BufferPool>>> pools
      ABSL_GUARDED_BY(mutex);
  const MutexLock lock(mutex);
  std::weak_ptr<BufferPool>& known = (*pools)[&device];
  std::shared_ptr<BufferPool> pool = known.lock();
  if (pool == nullptr) {
    pool.reset(new BufferPool(device));
    known = pool;
  }
  return pool;
}

absl::StatusOr<std::shared_ptr<void>> BufferPool::Take(Memory memory,
                                                       size_t bytes) {
  if (bytes == 0) return std::shared_ptr<void>();
  const size_t size = std::bit_ceil(std::max(bytes, kSmallestBlock));
  Block block = Remove({memory}, bytes, size);
  if (block.memory == nullptr) {
    WEFT_ASSIGN_OR_RETURN(block, Allocate({memory}, size, bytes));
  }
  return Lend(std::move(block));
}

absl::StatusOr<std::shared_ptr<void>> BufferPool::TakeFor(const Stream& stream,
                                                          size_t bytes) {
  if (bytes == 0) return std::shared_ptr<void>();
  const Purpose purpose = {Memory::kDevice, stream.native_handle()};
  const size_t least = std::max(bytes, kSmallestBlock);
  Block block = Remove(purpose, least, least + least / 2);
  if (block.memory == nullptr) {
    // A block that is a little too small has probably been outgrown.
    Remove(purpose, least - least / 4, least);
    // The room to spare is for sizes that differ from step to step.
    WEFT_ASSIGN_OR_RETURN(block, Allocate(purpose, least + least / 8, bytes));
  }
  return Lend(std::move(block));
}

absl::StatusOr<std::shared_ptr<Stream>> BufferPool::TakeStream() {
  std::unique_ptr<Stream> stream;
  if (const MutexLock lock(mutex_); !streams_.empty()) {
    stream = std::move(streams_.back());
    streams_.pop_back();
  }
  if (stream == nullptr) {
    WEFT_ASSIGN_OR_RETURN(stream, device_.NewStream());
  }
  return std::shared_ptr<Stream>(stream.release(),
                                 [pool = weak_from_this()](Stream* dropped) {
                                   std::unique_ptr<Stream> idle(dropped);
                                   if (const auto alive = pool.lock()) {
                                     const MutexLock lock(alive->mutex_);
                                     alive->streams_.push_back(std::move(idle));
                                   }
                                 });
}

void BufferPool::Trim() {
  std::multimap<size_t, Block> outlive_the_lock;
  const MutexLock lock(mutex_);
  outlive_the_lock.swap(idle_);
}

void BufferPool::TrimStreams() {
  std::multimap<size_t, Block> outlive_the_lock;
  const MutexLock lock(mutex_);
  for (auto it = idle_.begin(); it != idle_.end();) {
    const auto block = it++;
    if (block->second.purpose.stream) {
      outlive_the_lock.insert(idle_.extract(block));
    }
  }
}

void BufferPool::Abandon(std::shared_ptr<void> owner) {
  static Mutex mutex;
  static absl::NoDestructor<std::vector<std::shared_ptr<void>>> abandoned
      ABSL_GUARDED_BY(mutex);
  const MutexLock lock(mutex);
  abandoned->push_back(std::move(owner));
}

BufferPool::Block BufferPool::Remove(const Purpose& purpose, size_t least,
                                     size_t most) {
  const MutexLock lock(mutex_);
  for (auto it = idle_.lower_bound(least);
       it != idle_.end() && it->first <= most; ++it) {
    if (it->second.purpose == purpose) {
      return std::move(idle_.extract(it).mapped());
    }
  }
  return {};
}

absl::StatusOr<BufferPool::Block> BufferPool::Allocate(const Purpose& purpose,
                                                       size_t wanted,
                                                       size_t needed) {
  Block block;
  const auto allocate = [&](size_t size) {
    block = {purpose, size};
    return purpose.memory == Memory::kPinned ? device_.AllocatePinned(size)
                                             : device_.Allocate(size);
  };
  absl::StatusOr<std::shared_ptr<void>> memory = allocate(wanted);
  if (absl::IsResourceExhausted(memory.status())) {
    Trim();
    memory = allocate(needed);
  }
  WEFT_ASSIGN_OR_RETURN(block.memory, std::move(memory));
  return block;
}

std::shared_ptr<void> BufferPool::Lend(Block block) {
  void* const data = block.memory.get();
  return {data, [block = std::move(block),
                 pool = weak_from_this()](void* /*data*/) mutable {
            if (const auto alive = pool.lock()) {
              const MutexLock lock(alive->mutex_);
              alive->idle_.emplace(block.size, std::move(block));
            }
          }};
}

}  // namespace weft
