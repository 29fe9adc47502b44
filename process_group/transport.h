// What moves bytes between ranks: shared memory, the relay, MPI, Gloo, or one
// of your own. It carries frames, each a fixed header and a payload, reliably
// and in order for each peer. Groups, tags, matching, flow control, deadlines
// and collectives are all built on top, once.
//
// No method may block. They are called one at a time, though from any thread,
// so a transport needs a lock only for what it shares with threads of its own.
// Any number of a job's groups may share one.

#ifndef WEFT_PROCESS_GROUP_TRANSPORT_H_
#define WEFT_PROCESS_GROUP_TRANSPORT_H_

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "weft/base/futex_event.h"
#include "weft/process_group/bytes.h"

namespace weft {

class Transport {
 public:
  using Header = std::array<std::byte, 32>;
  // The header and the payload need to last only until it returns. It does not
  // call the transport, and throws nothing.
  using Handler =
      absl::FunctionRef<void(int peer, const Header& header, Bytes payload)>;
  // Where a payload of `size` is wanted, or null. It holds for one poll, and if
  // it has changed by the next, nobody wants that frame any more.
  using Placer = absl::FunctionRef<std::byte*(int peer, const Header& header,
                                              size_t size)>;
  using Filter = absl::FunctionRef<bool(const Header& header)>;

  // A payload of up to this size goes whole, in one frame.
  static constexpr size_t kNeverCut = 4 << 10;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  // For people: "shm", "relay".
  virtual std::string name() const = 0;

  // Sends a frame of `header` and as much of the front of `payload` as suits,
  // but no less than kNeverCut or all of it. Returns how much that was, having
  // copied it; or nothing if there is no room for this peer now.
  //
  // A peer that is stopped or dead must not take the room of the others, and is
  // no error here: the job finds out about it by other means.
  virtual std::optional<size_t> Send(int peer, const Header& header,
                                     Bytes payload) = 0;

  // Hands over frames that have arrived: at least one if there is any, and best
  // no more than one for each peer, since a frame that nobody expects yet has
  // to be copied. An error is final, and fails every group on this transport.
  virtual absl::Status Poll(Handler handler) = 0;

  // The same, for a transport that can save a copy by putting a payload where
  // it is wanted before it hands the frame over.
  virtual absl::Status PollInPlace(Handler handler, Placer /*placer*/) {
    return Poll(handler);
  }

  // Whether what was sent to `peer` will arrive even if this process ends. A
  // group that leaves asks until it is so. Only the frames that `matters` picks
  // need count, which spares that group a wait for those of others.
  virtual bool Flush(int /*peer*/, Filter /*matters*/) { return true; }

  // Whether what has been sent moves on only if Poll is called. While it is so,
  // the rank polls even if no call is waiting.
  virtual bool needs_polling() const { return false; }

  // Whether it calls Wake. If not, a waiting rank cannot sleep for long, and
  // polls at least once a millisecond.
  virtual bool wakes() const { return false; }

  // Called before the last Poll that precedes a sleep, so that a transport need
  // not be ready to call Wake while somebody is polling.
  virtual void PrepareToSleep() {}

  // How many bytes it is worth sending ahead of `peer`, to fill a long link. It
  // is the same at both ends.
  virtual size_t window(int /*peer*/) const { return 0; }

 protected:
  // Says that Poll, Send or Flush may have more to do. From any thread.
  void Wake() const {
    if (FutexEvent* const event = event_.load()) event->Signal();
  }

  // For Poll: says that frames to or from `peer` may have been lost. The groups
  // that exist now will send it nothing more, and fail once they need it.
  void ReportLoss(int peer, absl::Status why) {
    losses_.push_back({peer, std::move(why), /*lasting=*/true});
  }

  // For Poll: says that `peer` cannot be reached, though no frame was lost.
  // That fails only the groups that are waiting for it.
  void ReportUnreachable(int peer, absl::Status why) {
    losses_.push_back({peer, std::move(why), /*lasting=*/false});
  }

  // A window for a link that may be long. It is less among many peers, since a
  // rank may have to keep that much from each.
  static size_t LongLinkWindow(size_t peers) {
    return std::clamp<size_t>((160 << 20) / peers, 256 << 10, 10 << 20);
  }

 private:
  friend class Router;

  struct Loss {
    int peer;
    absl::Status why;
    bool lasting;
  };

  std::vector<Loss> losses_;
  std::atomic<FutexEvent*> event_ = nullptr;
  std::shared_ptr<FutexEvent> owner_;  // Of that event.
};

// The way to one rank of a group.
struct Route {
  friend bool operator==(const Route&, const Route&) = default;

  Transport* transport = nullptr;  // Null if there is none.
  int peer = 0;                    // The transport's number for that rank.
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_TRANSPORT_H_
