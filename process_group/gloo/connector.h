// Makes a rank's connections to its peers, and takes theirs on its one port.
//
//   dialer                               listener
//   a ticket, through the store     ->
//   its rank and the ticket's hello ->   waits for that ticket, and checks it
//                                   <-   the ticket's reply
//
// A stranger is told nothing, and can take only a few descriptors for a few
// seconds. If two ranks dial each other at once, the lower rank's connection is
// kept. A rank declines a connection by closing it, and the dialer then tries
// again, unless it has been connected in the meantime.
//
// There is no version here, since joining has refused any rank of another.

#ifndef WEFT_PROCESS_GROUP_GLOO_CONNECTOR_H_
#define WEFT_PROCESS_GROUP_GLOO_CONNECTOR_H_

#include <poll.h>

#include <list>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/base/descriptor_limit.h"
#include "weft/net/socket.h"
#include "weft/process_group/gloo/directory.h"

namespace weft::gloo {

// Not thread-safe.
class Connector {
 public:
  // For each peer, a new connection or the reason why there will be none.
  using Outcomes = std::vector<std::pair<int, absl::StatusOr<net::Socket>>>;

  // A host has `timeout` to take a connection. The process there has for ever
  // to reply, since the call that waits for it has a deadline, and names it.
  Connector(int rank, net::Socket listener,
            std::unique_ptr<Directory> directory, absl::Duration timeout);

  // Does nothing for a peer that is connected, or being dialed.
  void Dial(int peer);

  // Says that a peer's connection has ended.
  void Forget(int peer) { connected_.erase(peer); }

  // Waits until it has something to do, or one of `others` is ready, or the
  // deadline. `others` must include what the directory signals.
  void Wait(absl::Span<pollfd> others, Deadline deadline);

  // Does what it can without waiting.
  absl::StatusOr<Outcomes> Advance();

 private:
  struct Outgoing {
    enum Stage : uint8_t { kResting, kPreparing, kConnecting, kSentHello };

    Stage stage = kResting;
    // From its first lookup, and unless it has sent its hello.
    Deadline give_up = Deadline::max();
    Deadline retry = Deadline::min();
    absl::Duration rest = absl::Milliseconds(20);
    Directory::Dialable target;
    std::optional<net::Socket> socket;
    bool ready = false;  // Whether that has something to report.
    std::string reply;
  };
  struct Incoming {
    net::Socket socket;
    Deadline give_up;
    bool ready = true;
    std::string hello;
  };

  absl::StatusOr<net::Socket> StartConnecting(
      const net::SocketAddress& address) const;
  // Returns whether the connection is made.
  absl::StatusOr<bool> Advance(int peer, Outgoing& dial);
  absl::Status Unreachable(int peer, const Outgoing& dial,
                           const absl::Status& why) const;
  void AcceptAll(Outcomes& outcomes);
  // Returns whether the connection has been admitted or declined.
  bool Advance(Incoming& incoming, Outcomes& outcomes);

  const int rank_;
  const net::Socket listener_;
  const std::unique_ptr<Directory> directory_;
  const absl::Duration timeout_;

  std::set<int> connected_;
  std::map<int, Outgoing> outgoing_;
  std::list<Incoming> incoming_;   // Oldest first.
  std::map<int, Ticket> tickets_;  // The latest from each peer, until used.
  DescriptorAllowance allowance_;
  bool listener_ready_ = false;
  Deadline listen_again_ = Deadline::min();
};

}  // namespace weft::gloo

#endif  // WEFT_PROCESS_GROUP_GLOO_CONNECTOR_H_
