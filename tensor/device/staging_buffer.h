// Pinned memory from a device's pool, and the copies between it and the device.
// Whatever Weft moves between an accelerator and the host goes through one.
//
//   WEFT_ASSIGN_OR_RETURN(StagingBuffer buffer,
//                         StagingBuffer::Take(gpu, on_gpu.size()));
//   buffer.Copy(on_gpu, buffer.bytes().data());
//   WEFT_RETURN_IF_ERROR(buffer.Finish());

#ifndef WEFT_TENSOR_DEVICE_STAGING_BUFFER_H_
#define WEFT_TENSOR_DEVICE_STAGING_BUFFER_H_

#include <cstddef>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/tensor/device.h"

namespace weft {

// For one thread at a time.
class StagingBuffer {
 public:
  // Its copies run on a stream of its own, and so wait for nothing else. Finish
  // them before dropping it.
  static absl::StatusOr<StagingBuffer> Take(Device& device, size_t size);

  // Its copies run in the order of `stream`. Keep owner() until they have.
  static absl::StatusOr<StagingBuffer> Take(Stream& stream, size_t size);

  // An empty one, to which nothing can be copied.
  StagingBuffer() = default;
  StagingBuffer(StagingBuffer&&) = default;
  StagingBuffer& operator=(StagingBuffer&&) = default;

  absl::Span<std::byte> bytes() const {
    return {static_cast<std::byte*>(memory_.get()), size_};
  }
  const std::shared_ptr<void>& owner() const { return memory_; }
  Stream& stream() const { return *stream_; }

  // Queues a copy in either direction. A failure shows in status(), and in the
  // next Mark or Finish.
  void Copy(absl::Span<const std::byte> from, std::byte* to);
  const absl::Status& status() const { return status_; }

  // The end of the copies so far.
  absl::StatusOr<std::unique_ptr<Event>> Mark();

  // Waits for the copies so far, whether or not one has failed. It has no
  // deadline, so it is for a stream of its own.
  absl::Status Finish();

  // As BufferPool::Abandon().
  void Abandon();

 private:
  std::shared_ptr<void> memory_;
  size_t size_ = 0;
  std::shared_ptr<Stream> own_stream_;
  Stream* stream_ = nullptr;
  absl::Status status_;
};

}  // namespace weft

#endif  // WEFT_TENSOR_DEVICE_STAGING_BUFFER_H_
