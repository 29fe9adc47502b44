// One connection of the Gloo transport: a socket, the pair on it, and which of
// its frames the other host has yet to acknowledge.

#ifndef WEFT_PROCESS_GROUP_GLOO_CONNECTION_H_
#define WEFT_PROCESS_GROUP_GLOO_CONNECTION_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "weft/net/socket.h"
#include "weft/process_group/gloo/pair.h"
#include "weft/process_group/transport.h"

namespace weft::gloo {

// Not thread-safe.
class Connection {
 public:
  Connection(net::Socket socket, std::unique_ptr<Pair> pair)
      : socket_(std::move(socket)), pair_(std::move(pair)) {}

  int fd() const { return socket_.fd(); }
  Pair& pair() { return *pair_; }

  // As Pair::Write.
  size_t Write(const Transport::Header& header, Bytes payload) {
    if (sent_.size() == sent_.capacity()) {
      DropAcknowledged();
      sent_.reserve(std::max(2 * sent_.size(), kFramesBetweenChecks));
    }
    const size_t taken = pair_->Write(header, payload);
    sent_.push_back({header, pair_->end_of_frame()});
    return taken;
  }

  // As Transport::Flush.
  bool Flush(Transport::Filter matters) {
    // The peer may be waiting here too, and a kernel holds back an
    // acknowledgement for up to 40 ms.
    socket_.AcknowledgeNow();
    DropAcknowledged();
    return std::ranges::none_of(sent_, matters, &Sent::header);
  }

 private:
  static constexpr size_t kFramesBetweenChecks = 64;

  struct Sent {
    Transport::Header header;
    uint64_t end = 0;  // In the socket's stream.
  };

  void DropAcknowledged() {
    if (sent_.empty()) return;
    const uint64_t waiting = socket_.Unacknowledged();
    const uint64_t written = pair_->written();
    std::erase_if(
        sent_, [&](const Sent& sent) { return sent.end + waiting <= written; });
  }

  const net::Socket socket_;
  const std::unique_ptr<Pair> pair_;
  std::vector<Sent> sent_;
};

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_CONNECTION_H_
