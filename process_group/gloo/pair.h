// Gloo's TCP pair, carrying a transport's frames over a socket that is already
// connected. This is the only part of Weft that sees Gloo.
//
// Gloo would give the socket to a thread of its own, and send a message only
// once its receive had been announced. Here the caller runs the pair's reads
// and writes, and the receiver finds room for whatever comes. So a message
// takes one trip, and wakes no thread.

#ifndef WEFT_PROCESS_GROUP_GLOO_PAIR_H_
#define WEFT_PROCESS_GROUP_GLOO_PAIR_H_

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/transport.h"

namespace weft::gloo {

// Nothing here blocks. Not thread-safe.
class Pair {
 public:
  using FrameHandler =
      absl::FunctionRef<void(const Transport::Header& header, Bytes payload)>;
  using Placer = absl::FunctionRef<std::byte*(const Transport::Header& header,
                                              size_t size)>;

  // `socket` must be non-blocking, and outlive the pair. Both ends have the
  // same `max_payload`.
  static absl::StatusOr<std::unique_ptr<Pair>> Create(int socket,
                                                      size_t max_payload);
  virtual ~Pair() = default;

  // Starts a frame with the front of `payload`, and returns how much that was.
  // What the socket has no room for is kept. The pair must not be busy.
  virtual size_t Write(const Transport::Header& header, Bytes payload) = 0;

  // Whether part of a frame is kept, and a way to write more of it.
  virtual bool busy() const = 0;
  virtual void Resume() = 0;

  // How many bytes the socket has been given; and will have been, at the end of
  // the latest frame.
  virtual uint64_t written() const = 0;
  virtual uint64_t end_of_frame() const = 0;

  // Hands over the next frame, if all of it has arrived. This is also where a
  // broken connection shows, after the last frame that came through it. A long
  // payload is read to where `placer` says: see Transport::Placer.
  virtual absl::Status Read(FrameHandler handler, Placer placer) = 0;
};

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_PAIR_H_
