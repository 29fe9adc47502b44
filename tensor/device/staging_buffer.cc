#include "weft/tensor/device/staging_buffer.h"

#include <utility>

#include "absl/time/time.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/device/buffer_pool.h"

namespace weft {

absl::StatusOr<StagingBuffer> StagingBuffer::Take(Device& device, size_t size) {
  const std::shared_ptr<BufferPool> pool = BufferPool::Of(device);
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Stream> stream, pool->TakeStream());
  WEFT_ASSIGN_OR_RETURN(StagingBuffer buffer, Take(*stream, size));
  buffer.own_stream_ = std::move(stream);
  return buffer;
}

absl::StatusOr<StagingBuffer> StagingBuffer::Take(Stream& stream, size_t size) {
  StagingBuffer buffer;
  WEFT_ASSIGN_OR_RETURN(
      buffer.memory_,
      BufferPool::Of(stream.device())->Take(BufferPool::Memory::kPinned, size));
  buffer.size_ = size;
  buffer.stream_ = &stream;
  return buffer;
}

void StagingBuffer::Copy(absl::Span<const std::byte> from, std::byte* to) {
  if (!status_.ok() || from.empty() || from.data() == to) return;
  status_ = stream_->Copy(from.data(), to, from.size());
}

absl::StatusOr<std::unique_ptr<Event>> StagingBuffer::Mark() {
  WEFT_RETURN_IF_ERROR(status_);
  return stream_->Record();
}

absl::Status StagingBuffer::Finish() {
  const absl::Status finished = stream_->Synchronize(absl::InfiniteDuration());
  if (!finished.ok()) Abandon();
  status_.Update(finished);
  return std::exchange(status_, absl::OkStatus());
}

void StagingBuffer::Abandon() {
  BufferPool::Abandon(memory_);
  BufferPool::Abandon(own_stream_);
}

}  // namespace weft
