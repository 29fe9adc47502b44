// Copies between an accelerator and pageable host memory, for any vendor.
//
// A copy engine reaches only pinned memory. So the data goes in chunks through
// a ring of pinned buffers, and the host moves one chunk while the engine moves
// another. A Device's Copy() and its streams' hand such copies to this class.
//
// The device's streams must be able to queue copies between pinned and device
// memory. To Enqueue() a copy to or from the host, they must also queue them
// between any two buffers there.

#ifndef WEFT_TENSOR_STAGED_COPY_H_
#define WEFT_TENSOR_STAGED_COPY_H_

#include <cstddef>
#include <list>
#include <memory>
#include <optional>
#include <semaphore>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/base/mutex.h"
#include "weft/tensor/device.h"
#include "weft/tensor/device/buffer_pool.h"
#include "weft/tensor/device/staging_buffer.h"
#include "weft/tensor/parallel_copy.h"

namespace weft {

// By default, it pins about 128 MiB at most.
struct StagingOptions {
  // The largest chunk. A ring has four buffers of this size, and a spare page.
  size_t buffer_bytes = (4 << 20) - 4096;
  // How many blocking copies run at once; more wait for their turn.
  size_t blocking_rings = 2;
  // How many streams can have copies pending at once.
  size_t queued_rings = 6;
};

// Thread-safe. It must outlive the copies that it has queued.
class StagedCopier {
 public:
  // The last is for a copy that the engine cannot make in one step.
  enum class Direction { kToDevice, kToHost, kWithinDevice };

  StagedCopier(Device& device, ParallelCopier& host_copier,
               const StagingOptions& options = {});

  // As Device::Copy(). No stream can hold it up.
  absl::Status Copy(Direction direction, const void* from, void* to,
                    size_t bytes);

  // As Stream::Copy(): the host's memory, too, is touched only in the stream's
  // order. If other streams occupy every ring, it blocks until the copy is
  // done.
  absl::Status Enqueue(Direction direction, const void* from, void* to,
                       size_t bytes, Stream& stream);

  // Takes back the ring of a stream on which nothing will run any more. If the
  // stream was stopped, its events would never be reached.
  void Reclaim(const Stream& stream);

 private:
  // A ring that queued copies use.
  struct Pending {
    StagingBuffer ring;
    const void* stream = nullptr;  // The native handle of theirs.
    std::unique_ptr<Event> end;    // Null while a call is queuing one.
  };
  using Rings = std::list<Pending>;

  // Nothing if other streams occupy every ring. The ring is the caller's alone
  // until it sets its `end`.
  absl::StatusOr<std::optional<Rings::iterator>> RingFor(
      const Stream& stream, std::unique_ptr<Event>& last_use);

  Device& device_;
  const std::shared_ptr<BufferPool> pool_;  // Keeps the rings between copies.
  ParallelCopier& host_copier_;
  const size_t buffer_bytes_;
  const size_t queued_rings_;
  std::counting_semaphore<> blocking_rings_;

  Mutex mutex_;
  Rings pending_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft

#endif  // WEFT_TENSOR_STAGED_COPY_H_
