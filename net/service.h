// What a protocol on top of framed connections supplies: a description that
// both ends share, and the logic of its server.

#ifndef WEFT_NET_SERVICE_H_
#define WEFT_NET_SERVICE_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/types/span.h"
#include "weft/net/shared_part.h"

namespace weft::net {

class MemoryBudget;

struct Protocol {
  std::string_view name;  // A short literal, such as "store".
  uint32_t version = 0;   // The two ends must have the same.
  size_t max_message_bytes = 0;
};

// Names one connection of a server. Never 0, and never reused.
using PeerId = uint64_t;

// The way from a service to its clients.
class Peers {
 public:
  virtual ~Peers() = default;

  // Queues a copy of `message`, or nothing if the peer has gone. Never waits,
  // and never calls the service.
  virtual void Send(PeerId peer, std::string_view message) = 0;

  // As Send, with `parts` inserted, which are in order. A server holds on to
  // them until they are sent. By default they are copied.
  virtual void SendShared(PeerId peer, std::string_view message,
                          absl::Span<const SharedPart> parts);

  // False once Send would do nothing, so that a large message need not be made.
  virtual bool IsConnected(PeerId /*peer*/) const { return true; }
};

// Is called one method at a time, and must not block. It sees only peers that
// have passed the handshake.
class Service {
 public:
  virtual ~Service() = default;

  // Returns false to drop the peer. `message` lasts for the call.
  virtual bool OnMessage(PeerId peer, std::string_view message,
                         Peers& peers) = 0;

  // The last call for a peer that has left or was dropped. It is not made when
  // the server itself stops, which is no news about the peer.
  virtual void OnClose(PeerId peer, Peers& peers) = 0;

  // What the server charges for this service's connections and their buffers.
  // Null if the protocol has bounds of its own.
  virtual MemoryBudget* budget() { return nullptr; }
};

}  // namespace weft::net

#endif  // WEFT_NET_SERVICE_H_
