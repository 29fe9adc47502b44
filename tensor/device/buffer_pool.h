// A device's scratch memory and streams, used again once their owners let go.
// Allocating either is slow, and freeing memory may wait for the whole device,
// and so for a collective that waits for this very thread.
//
//   WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<void> scratch,
//                         BufferPool::Of(gpu)->Take(Memory::kDevice, bytes));

#ifndef WEFT_TENSOR_DEVICE_BUFFER_POOL_H_
#define WEFT_TENSOR_DEVICE_BUFFER_POOL_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/base/mutex.h"
#include "weft/tensor/device.h"

namespace weft {

// Thread-safe. What it lends may outlive it.
class BufferPool : public std::enable_shared_from_this<BufferPool> {
 public:
  enum class Memory : uint8_t { kDevice, kPinned };

  // An accelerator has one pool, for as long as anyone holds it, and the
  // devices of a Runtime hold theirs for good. For the host this is a new one.
  static std::shared_ptr<BufferPool> Of(Device& device);

  // Memory that no queued work uses, and that none may use once it is dropped.
  // Sizes are rounded up to a power of two, and nothing is freed unless memory
  // runs out. Null for no bytes.
  absl::StatusOr<std::shared_ptr<void>> Take(Memory memory, size_t bytes);

  // The device's memory for work on `stream`, which may still be queued when it
  // is dropped: only that stream gets it again. Sizes fit closely, and a block
  // that they have outgrown is freed.
  absl::StatusOr<std::shared_ptr<void>> TakeFor(const Stream& stream,
                                                size_t bytes);

  // A stream with nothing queued, as it must be again when it is dropped.
  absl::StatusOr<std::shared_ptr<Stream>> TakeStream();

  // Frees the memory that nobody holds.
  void Trim();

  // The same for what TakeFor gave, which no other stream can use.
  void TrimStreams();

  // Keeps something from ever being freed or used again, for when nothing says
  // that the device is done with it.
  static void Abandon(std::shared_ptr<void> owner);

 private:
  // Blocks are used again only for the same purpose.
  struct Purpose {
    friend bool operator==(const Purpose&, const Purpose&) = default;

    Memory memory = Memory::kDevice;
    std::optional<const void*> stream;  // Its native handle.
  };

  struct Block {
    Purpose purpose;
    size_t size = 0;
    std::shared_ptr<void> memory;
  };

  explicit BufferPool(Device& device) : device_(device) {}

  // Removes the smallest idle block with a size in the range, if there is one.
  Block Remove(const Purpose& purpose, size_t least, size_t most);

  // Of `wanted` bytes, or of `needed` if that is all there is room for.
  absl::StatusOr<Block> Allocate(const Purpose& purpose, size_t wanted,
                                 size_t needed);
  std::shared_ptr<void> Lend(Block block);

  Device& device_;
  Mutex mutex_;
  std::multimap<size_t, Block> idle_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<Stream>> streams_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft

#endif  // WEFT_TENSOR_DEVICE_BUFFER_POOL_H_
