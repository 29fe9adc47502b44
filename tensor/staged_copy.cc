#include "weft/tensor/staged_copy.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"

namespace weft {
namespace {

constexpr size_t kBuffers = 4;
constexpr size_t kPage = 4096;

// The host's side of a blocking copy. It does each step as it is given, so it
// records no events.
class CallingThread final : public Stream {
 public:
  explicit CallingThread(ParallelCopier& copier) : copier_(copier) {}

  Device& device() const override { return Device::Host(); }
  absl::Status Copy(const void* from, void* to, size_t bytes) override {
    copier_.Copy(from, to, bytes);
    return absl::OkStatus();
  }
  absl::StatusOr<std::unique_ptr<Event>> Record() override { return nullptr; }
  absl::Status WaitFor(Event& event) override {
    return event.Wait(kLongestTimeout);
  }

 private:
  ParallelCopier& copier_;
};

// Nothing overlaps the first chunk's first half or the last one's second, so a
// copy takes 16 chunks, unless each would be mostly the cost of starting it.
size_t ChunkBytes(size_t bytes, size_t buffer_bytes) {
  constexpr size_t kSmallest = 1 << 20;
  return std::min(std::max(bytes / 16 / kPage * kPage, kSmallest),
                  buffer_bytes);
}

size_t RingBytes(size_t bytes, size_t buffer_bytes) {
  return std::min(bytes, kBuffers * ChunkBytes(bytes, buffer_bytes)) + kPage;
}

// Where in a block's first page its ring starts: half a page from `pageable`.
// On some processors memcpy is many times slower if its target is a few bytes
// past its source, modulo a page, as a large malloc() block is past a pinned
// one.
size_t RingOffset(const std::byte* block, const void* pageable) {
  constexpr size_t kEngineAlignment = 256;
  const size_t distance = reinterpret_cast<uintptr_t>(pageable) -
                          reinterpret_cast<uintptr_t>(block);
  return (distance + kPage / 2) % kPage / kEngineAlignment * kEngineAlignment;
}

// One stream fills the ring's buffers in turn and the other drains them, each
// waiting for the other's event on a buffer. They may be the same.
absl::Status Pipeline(StagedCopier::Direction direction, const void* from,
                      void* to, size_t bytes, Stream& host, Stream& engine,
                      std::byte* block, size_t buffer_bytes) {
  const bool to_device = direction == StagedCopier::Direction::kToDevice;
  std::byte* const ring = block + RingOffset(block, to_device ? from : to);
  const size_t chunk = ChunkBytes(bytes, buffer_bytes);
  const size_t chunks = (bytes - 1) / chunk + 1;
  std::array<std::unique_ptr<Event>, kBuffers> last_use;
  const auto move = [&](Stream& stream, size_t index, const void* source,
                        void* target) -> absl::Status {
    std::unique_ptr<Event>& event = last_use[index % kBuffers];
    if (event != nullptr) WEFT_RETURN_IF_ERROR(stream.WaitFor(*event));
    WEFT_RETURN_IF_ERROR(
        stream.Copy(source, target, std::min(chunk, bytes - index * chunk)));
    if (&host == &engine) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(event, stream.Record());
    return absl::OkStatus();
  };
  const auto buffer = [&](size_t index) {
    return ring + index % kBuffers * chunk;
  };

  // The host's steps may block, so the engine gets its work as early as it can.
  const size_t lead = to_device ? 0 : kBuffers - 1;
  for (size_t i = 0; i < chunks + lead; ++i) {
    if (i < chunks) {
      WEFT_RETURN_IF_ERROR(move(to_device ? host : engine, i,
                                static_cast<const std::byte*>(from) + i * chunk,
                                buffer(i)));
    }
    if (i >= lead) {
      const size_t j = i - lead;
      WEFT_RETURN_IF_ERROR(move(to_device ? engine : host, j, buffer(j),
                                static_cast<std::byte*>(to) + j * chunk));
    }
  }
  return absl::OkStatus();
}

absl::Status Order(Stream& earlier, Stream& later) {
  if (&earlier == &later) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const std::unique_ptr<Event> end, earlier.Record());
  return later.WaitFor(*end);
}

}  // namespace

StagedCopier::StagedCopier(Device& device, ParallelCopier& host_copier,
                           const StagingOptions& options)
    : device_(device),
      pool_(BufferPool::Of(device)),
      host_copier_(host_copier),
      buffer_bytes_(std::max<size_t>(options.buffer_bytes, 1)),
      queued_rings_(options.queued_rings),
      blocking_rings_(std::max<ptrdiff_t>(options.blocking_rings, 1)) {}

absl::Status StagedCopier::Copy(Direction direction, const void* from, void* to,
                                size_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  blocking_rings_.acquire();
  const absl::Cleanup release = [&] { blocking_rings_.release(); };
  WEFT_ASSIGN_OR_RETURN(
      StagingBuffer ring,
      StagingBuffer::Take(device_, RingBytes(bytes, buffer_bytes_)));
  CallingThread thread(host_copier_);
  Stream& host = direction == Direction::kWithinDevice ? ring.stream() : thread;
  absl::Status status =
      Pipeline(direction, from, to, bytes, host, ring.stream(),
               ring.bytes().data(), buffer_bytes_);
  // After an error too: the caller is about to take its buffers back.
  status.Update(ring.Finish());
  return status;
}

absl::Status StagedCopier::Enqueue(Direction direction, const void* from,
                                   void* to, size_t bytes, Stream& stream) {
  if (bytes == 0) return absl::OkStatus();
  WEFT_RETURN_IF_ERROR(stream.CheckNotCapturing());
  std::unique_ptr<Event> last_use;
  WEFT_ASSIGN_OR_RETURN(const auto found, RingFor(stream, last_use));
  if (!found) {
    WEFT_RETURN_IF_ERROR(stream.Synchronize(kLongestTimeout));
    return Copy(direction, from, to, bytes);
  }
  const auto pending = *found;

  // A new stream may have the handle of one that was destroyed.
  absl::Status status = last_use ? stream.WaitFor(*last_use) : absl::OkStatus();
  // A second stream serves to overlap the host's chunks with the engine's.
  const bool overlaps = direction != Direction::kWithinDevice &&
                        bytes > ChunkBytes(bytes, buffer_bytes_);
  Stream& host = overlaps ? pending->ring.stream() : stream;
  if (status.ok()) status = Order(stream, host);
  if (status.ok()) {
    status = Pipeline(direction, from, to, bytes, host, stream,
                      pending->ring.bytes().data(), buffer_bytes_);
  }
  // After an error too, so that the end of `stream` covers all that was queued.
  status.Update(Order(host, stream));
  absl::StatusOr<std::unique_ptr<Event>> end = stream.Record();
  status.Update(end.status());

  const MutexLock lock(mutex_);
  if (status.ok()) {
    pending->end = *std::move(end);
  } else {
    pending->ring.Abandon();
    pending_.erase(pending);
  }
  return status;
}

// Prefers the ring that `stream` holds up anyway, which leaves the rest to
// other streams.
absl::StatusOr<std::optional<StagedCopier::Rings::iterator>>
StagedCopier::RingFor(const Stream& stream, std::unique_ptr<Event>& last_use) {
  const MutexLock lock(mutex_);
  for (auto each = pending_.begin(); each != pending_.end();) {
    if (each->end != nullptr && each->stream == stream.native_handle()) {
      last_use = std::move(each->end);
      return each;
    }
    const bool idle = each->end && each->end->Reached().value_or(false);
    each = idle ? pending_.erase(each) : std::next(each);
  }
  if (pending_.size() >= queued_rings_) return std::nullopt;
  WEFT_ASSIGN_OR_RETURN(
      StagingBuffer ring,
      StagingBuffer::Take(device_, RingBytes(SIZE_MAX, buffer_bytes_)));
  return pending_.insert(pending_.end(),
                         {std::move(ring), stream.native_handle()});
}

void StagedCopier::Reclaim(const Stream& stream) {
  const MutexLock lock(mutex_);
  pending_.remove_if([&](const Pending& pending) {
    return pending.end != nullptr && pending.stream == stream.native_handle();
  });
}

}  // namespace weft
