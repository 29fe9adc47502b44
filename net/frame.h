// Messages on a byte stream. Each travels as a frame: its size as a
// little-endian 32-bit integer, then its bytes. Neither class is thread-safe.

#ifndef WEFT_NET_FRAME_H_
#define WEFT_NET_FRAME_H_

#include <cstddef>
#include <initializer_list>
#include <list>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/net/shared_part.h"
#include "weft/net/socket.h"

namespace weft::net {

// Cuts received bytes into messages. Its memory follows the bytes that have
// arrived, never the size that a header claims, unless its owner says so.
class Inbox {
 public:
  static constexpr size_t kFirstBufferBytes = 1 << 10;

  // The next whole message, if there is one, valid until Space() is called.
  // ResourceExhausted if the next header claims more than `max_bytes`.
  absl::StatusOr<std::optional<std::string_view>> Next(size_t max_bytes);

  // Where to receive more bytes, once Next() has no message. Never empty.
  absl::Span<char> Space();
  void Received(size_t bytes) { end_ += bytes; }

  // The size of the frame that has begun to arrive, once Next() has no message.
  // It is 0 until the header is whole.
  size_t awaited_bytes() const;

  // Gives the buffer this size, which must hold what Next() has not returned.
  // Like Space(), it ends the life of earlier messages.
  void Resize(size_t size);

  // Whether Next() has returned all that was received.
  bool empty() const { return begin_ == end_; }

 private:
  std::string buffer_;
  size_t begin_ = 0;  // Of the first frame that Next() has not returned.
  size_t end_ = 0;
};

// Holds frames until a socket takes them.
class Outbox {
 public:
  // The caller keeps `message` under 4 GiB.
  void Push(std::string_view message) { PushJoined({message}); }
  // One message, made of `parts`. If memory runs out, none of it is added.
  void PushJoined(std::initializer_list<std::string_view> parts);
  // One message, with `parts` inserted in order, which are not copied.
  void PushShared(std::string_view message, absl::Span<const SharedPart> parts);

  // Writes as much as the socket takes without waiting.
  absl::Status Flush(const Socket& socket);

  // Drops what is queued, and frees its memory.
  void Reset();

  // The bytes that have yet to be written.
  size_t size() const { return buffer_.size() - begin_ + shared_bytes_; }
  bool empty() const { return size() == 0; }

  // Its own memory, which leaves out the bytes that it shares.
  size_t memory_bytes() const;

 private:
  // Fills `pieces` with what comes next, and returns those that it has used.
  absl::Span<const std::string_view> Peek(
      absl::Span<std::string_view> pieces) const;
  void Consume(size_t bytes);

  std::string buffer_;
  size_t begin_ = 0;   // Of the bytes not yet written.
  size_t erased_ = 0;  // From the buffer's front. The offsets below count them.
  std::list<SharedPart> shared_;
  size_t shared_begin_ = 0;  // How much of the first has been written.
  size_t shared_bytes_ = 0;  // How much of them all has not.
};

}  // namespace weft::net

#endif  // WEFT_NET_FRAME_H_
