// Transports between the threads of one process. This is also the least that a
// transport of one's own has to do.

#ifndef WEFT_TESTING_FAKES_NETWORK_H_
#define WEFT_TESTING_FAKES_NETWORK_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "weft/base/mutex.h"
#include "weft/process_group/transport.h"

namespace weft::testing {

struct NetworkOptions {
  size_t longest_frame = 64 << 10;
  size_t frames_in_flight = 8;  // For each pair.
  size_t window = 0;            // See Transport.
  bool wakes = true;
};

// Thread-safe. It must outlive its transports.
class FakeNetwork {
 public:
  explicit FakeNetwork(int size, NetworkOptions options = {})
      : options_(options),
        ends_(size),
        queues_(static_cast<size_t>(size) * size) {}

  // Once for each rank.
  std::shared_ptr<Transport> Connect(int rank);

  // Nothing more is taken from either for the other. Each hears of the loss
  // once it has read what was on its way.
  void Cut(int one, int other);

  // The bytes of all the payloads so far.
  size_t sent(int from, int to);

 private:
  class End;
  struct Packet {
    Transport::Header header;
    std::vector<std::byte> payload;
  };
  struct Queue {
    std::deque<Packet> packets;
    size_t bytes = 0;
    bool cut = false;
    bool loss_reported = false;
  };

  Queue& QueueOf(int from, int to) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return queues_[from * ends_.size() + to];
  }

  const NetworkOptions options_;
  Mutex mutex_;
  std::vector<End*> ends_ ABSL_GUARDED_BY(mutex_);
  std::vector<Queue> queues_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_FAKES_NETWORK_H_
