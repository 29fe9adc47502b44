#include "weft/net/frame.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"

namespace weft::net {
namespace {

constexpr size_t kHeaderBytes = sizeof(uint32_t);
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

size_t Inbox::awaited_bytes() const {
  WireReader reader({buffer_.data() + begin_, end_ - begin_});
  const size_t size = reader.U32();
  return reader.ok() ? kHeaderBytes + size : 0;
}

void Inbox::Resize(size_t size) {
  if (size == buffer_.size()) return;
  std::string resized(size, '\0');
  end_ = buffer_.copy(resized.data(), end_ - begin_, begin_);
  begin_ = 0;
  buffer_.swap(resized);
}

void Outbox::PushJoined(std::initializer_list<std::string_view> parts) {
  uint32_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  const size_t needed = buffer_.size() + kHeaderBytes + size;
  if (needed > buffer_.capacity()) buffer_.reserve(needed);
  buffer_.append(reinterpret_cast<const char*>(&size), kHeaderBytes);
  for (const std::string_view part : parts) buffer_.append(part);
}

void Outbox::PushShared(std::string_view message,
                        absl::Span<const SharedPart> parts) {
  const size_t start = erased_ + buffer_.size() + kHeaderBytes;
  size_t size = message.size();
  for (const SharedPart& part : parts) {
    shared_.push_back({start + part.offset, part.bytes});
    size += part.bytes->size();
  }
  shared_bytes_ += size - message.size();
  const auto header = static_cast<uint32_t>(size);
  buffer_.append(reinterpret_cast<const char*>(&header), kHeaderBytes);
  buffer_.append(message);
}

absl::Status Outbox::Flush(const Socket& socket) {
  std::array<std::string_view, Socket::kMaxPieces> room;
  for (bool full = false; !empty() && !full;) {
    const absl::Span<const std::string_view> pieces =
        Peek(absl::MakeSpan(room));
    size_t offered = 0;
    for (const std::string_view piece : pieces) offered += piece.size();
    WEFT_ASSIGN_OR_RETURN(const size_t sent, socket.WritePieces(pieces));
    Consume(sent);
    full = sent < offered;
  }
  // Moves no more bytes than were written, so the cost stays linear.
  if (2 * begin_ >= buffer_.size()) {
    buffer_.erase(0, begin_);
    erased_ += std::exchange(begin_, 0);
  }
  if (empty() && buffer_.capacity() > kIdleBufferBytes) Reset();
  return absl::OkStatus();
}

void Outbox::Reset() {
  std::string().swap(buffer_);
  shared_.clear();
  begin_ = erased_ = shared_begin_ = shared_bytes_ = 0;
}

size_t Outbox::memory_bytes() const {
  constexpr size_t kNodeBytes = 48;  // Of the list, as the allocator rounds it.
  return buffer_.capacity() + kNodeBytes * shared_.size();
}

absl::Span<const std::string_view> Outbox::Peek(
    absl::Span<std::string_view> pieces) const {
  const std::string_view own = buffer_;
  size_t count = 0;
  size_t at = begin_;
  size_t skip = shared_begin_;
  for (const SharedPart& part : shared_) {
    if (count + 3 > pieces.size()) return pieces.first(count);
    const size_t end = part.offset - erased_;
    pieces[count++] = own.substr(at, end - at);
    pieces[count++] = std::string_view(*part.bytes).substr(skip);
    at = end;
    skip = 0;
  }
  pieces[count++] = own.substr(at);
  return pieces.first(count);
}

void Outbox::Consume(size_t bytes) {
  const auto take = [&bytes](size_t available) {
    const size_t taken = std::min(bytes, available);
    bytes -= taken;
    return taken;
  };
  while (!shared_.empty()) {
    const SharedPart& part = shared_.front();
    begin_ += take(part.offset - erased_ - begin_);
    const size_t taken = take(part.bytes->size() - shared_begin_);
    shared_begin_ += taken;
    shared_bytes_ -= taken;
    if (shared_begin_ < part.bytes->size()) return;
    shared_.pop_front();
    shared_begin_ = 0;
  }
  begin_ += bytes;
}

}  // namespace weft::net
