#include "weft/net/frame.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"

namespace weft::net {
namespace {

constexpr size_t kHeaderBytes = sizeof(uint32_t);
constexpr size_t kFirstBufferBytes = 1 << 10;
// A larger buffer is freed once it is empty, so that thousands of idle
// connections do not each keep room for their largest message.
constexpr size_t kIdleBufferBytes = 64 << 10;

}  // namespace

absl::StatusOr<std::optional<std::string_view>> Inbox::Next(size_t max_bytes) {
  WireReader reader({buffer_.data() + begin_, end_ - begin_});
  const size_t size = reader.U32();
  if (size > max_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "got a message of ", size, " bytes, over the limit of ", max_bytes));
  }
  const std::string_view message = reader.Raw(size);
  if (!reader.ok()) return std::nullopt;
  begin_ += kHeaderBytes + size;
  return message;
}

absl::Span<char> Inbox::Space() {
  if (begin_ > 0) {
    std::memmove(buffer_.data(), buffer_.data() + begin_, end_ - begin_);
    end_ -= begin_;
    begin_ = 0;
  }
  if (end_ == 0 && buffer_.size() > kIdleBufferBytes) {
    std::string().swap(buffer_);
  }
  if (end_ == buffer_.size()) {
    // The buffer holds part of one frame, and need not outgrow it.
    const size_t frame = kHeaderBytes + WireReader(buffer_).U32();
    buffer_.resize(std::max(kFirstBufferBytes, std::min(4 * end_, frame)));
  }
  return absl::MakeSpan(buffer_).subspan(end_);
}

void Outbox::PushJoined(std::initializer_list<std::string_view> parts) {
  uint32_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  const size_t needed = buffer_.size() + kHeaderBytes + size;
  if (needed > buffer_.capacity()) buffer_.reserve(needed);
  buffer_.append(reinterpret_cast<const char*>(&size), kHeaderBytes);
  for (const std::string_view part : parts) buffer_.append(part);
}

absl::Status Outbox::Flush(const Socket& socket) {
  if (empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(
      const size_t sent,
      socket.WriteSome(std::string_view(buffer_).substr(begin_)));
  begin_ += sent;
  // Moves no more bytes than were written, so the cost stays linear.
  if (begin_ >= size()) {
    buffer_.erase(0, begin_);
    begin_ = 0;
  }
  if (empty() && buffer_.capacity() > kIdleBufferBytes) {
    std::string().swap(buffer_);
  }
  return absl::OkStatus();
}

}  // namespace weft::net
