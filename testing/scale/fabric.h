// Backends for ranks that are threads, which count what passes between them.
//
// They are the least that Backend allows: a send is not done until its receive
// is posted, and a message that is longer than its receive is an error.

#ifndef WEFT_TESTING_SCALE_FABRIC_H_
#define WEFT_TESTING_SCALE_FABRIC_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "weft/process_group/backend.h"

namespace weft::testing {

struct Flow {
  int64_t messages = 0;
  int64_t bytes = 0;
};

struct Traffic {
  // The larger of what was sent and what was received.
  int64_t messages() const {
    return std::max(sent.messages, received.messages);
  }
  int64_t bytes() const { return std::max(sent.bytes, received.bytes); }

  Flow sent;
  Flow received;
  // The longest chain of messages that ends at this rank, each of which was
  // sent after the one before had arrived.
  int64_t rounds = 0;
  // The ranks that it sent to or received from, outside its host.
  int64_t peers = 0;
};

// Thread-safe. Its backends may outlive it.
class Fabric {
 public:
  enum Level : uint8_t { kInsideHost, kBetweenHosts, kBetweenClusters };

  explicit Fabric(int size);

  // The backend of `ranks[place]`, among `ranks`. A rank may have one for each
  // level, and its traffic is that of them all.
  std::unique_ptr<Backend> NewBackend(Level level, std::vector<int> ranks,
                                      int place);

  // Returns a rank's traffic since the last call.
  Traffic Take(int rank);

 private:
  struct State;
  class Port;

  const std::shared_ptr<State> state_;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_SCALE_FABRIC_H_
