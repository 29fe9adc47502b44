// Messages on a byte stream. Each travels as a frame: its size as a
// little-endian 32-bit integer, then its bytes. Neither class is thread-safe.

#ifndef WEFT_NET_FRAME_H_
#define WEFT_NET_FRAME_H_

#include <cstddef>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/net/socket.h"

namespace weft::net {

// Cuts received bytes into messages. Its memory follows the bytes that have
// arrived, never the size that a header claims.
class Inbox {
 public:
  // The next whole message, if there is one, valid until Space() is called.
  // ResourceExhausted if the next header claims more than `max_bytes`.
  absl::StatusOr<std::optional<std::string_view>> Next(size_t max_bytes);

  // Where to receive more bytes, once Next() has no message. Never empty.
  absl::Span<char> Space();
  void Received(size_t bytes) { end_ += bytes; }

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

  // Writes as much as the socket takes without waiting.
  absl::Status Flush(const Socket& socket);

  size_t size() const { return buffer_.size() - begin_; }
  bool empty() const { return size() == 0; }

 private:
  std::string buffer_;
  size_t begin_ = 0;  // Of the bytes not yet written.
};

}  // namespace weft::net

#endif  // WEFT_NET_FRAME_H_
