// Lets all of a job's groups share its transports. Each frame names the port
// that it is for, and the router hands it over.
//
// One lock guards the router, its transports and all of its ports. It is held
// for a bounded number of polls, each of which copies about one frame for each
// peer. Nobody yields or sleeps with it.

#ifndef WEFT_PROCESS_GROUP_P2P_ROUTER_H_
#define WEFT_PROCESS_GROUP_P2P_ROUTER_H_

#include <atomic>
#include <bit>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/base/futex_event.h"
#include "weft/base/mutex.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/transport.h"
#include "weft/tensor/dtype.h"

namespace weft {

// The header of a frame. All but `port` and `source` mean what the port says.
struct Frame {
  uint64_t port = 0;
  int32_t source = 0;  // The sender's rank in the group.
  uint8_t kind = 0;
  uint8_t flags = 0;
  DType dtype = DType::kUint8;
  uint8_t unused = 0;
  int32_t tag = 0;
  uint32_t id = 0;
  uint64_t value = 0;
};

class Port;

// Thread-safe.
class Router {
 public:
  // Work that must not be done under the lock, and so is done just after.
  class Deferred {
   public:
    virtual void Run() = 0;

   protected:
    ~Deferred() = default;

   private:
    friend class Router;
    Deferred* next_ = nullptr;
  };

  // Holds the router's lock. Afterwards it runs what was deferred, and wakes
  // the threads that wait if anything has changed.
  class ABSL_SCOPED_LOCKABLE Lock {
   public:
    explicit Lock(Router& router) ABSL_EXCLUSIVE_LOCK_FUNCTION(router.mutex)
        : router_(router) {
      router.mutex.lock();
    }
    ~Lock() ABSL_UNLOCK_FUNCTION() { router_.Unlock(); }

   private:
    Router& router_;
  };

  explicit Router(std::shared_ptr<FutexEvent> event)
      : event_(std::move(event)) {}

  // Keeps the frames of a group whose ports are not open yet, for as long as
  // the result lives. Those for any other unknown port are dropped.
  std::shared_ptr<void> Expect(uint64_t group);

  // Takes in frames, and lets the ports send. Returns whether anything moved.
  bool Poll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  // The same, unless another thread has the lock.
  bool TryPoll() ABSL_LOCKS_EXCLUDED(mutex);

  // As Transport::PrepareToSleep, for each.
  void PrepareToSleep() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  // Has the next Poll advance every port. It takes no lock.
  void Alert();

  void Defer(Deferred& work) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  // Says that what some thread waits for may have happened.
  void NoteChange() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex) { changed_ = true; }

  // Whether some transport can be heard from only by polling.
  bool must_poll() const { return sleepless_.load() > 0; }

  // The async messages in flight, and the ports that have frames to send. While
  // there are any, some thread has to poll.
  std::atomic<int> pending = 0;

  Mutex mutex;

 private:
  friend class Port;

  struct Link {
    Transport* transport = nullptr;
    int ports = 0;  // That use it.
    absl::Status status;
  };
  // A frame, or else the news that some may have been lost here.
  struct Early {
    Route from;
    Frame frame;
    std::vector<std::byte> payload;
    absl::Status loss;
  };

  void Unlock() ABSL_UNLOCK_FUNCTION(mutex);
  void Open(Port& port) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void Close(Port& port) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void Deliver(Route from, const Frame& frame, Bytes payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  std::byte* PlaceFor(Route from, const Frame& frame, size_t size)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void PassOnLosses(Transport& transport) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);
  void AdvancePorts() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex);

  const std::shared_ptr<FutexEvent> event_;
  std::atomic<bool> alerted_ = false;
  std::atomic<int> sleepless_ = 0;

  std::vector<Link> links_ ABSL_GUARDED_BY(mutex);
  std::unordered_map<uint64_t, Port*> ports_ ABSL_GUARDED_BY(mutex);
  Port* last_port_ ABSL_GUARDED_BY(mutex) = nullptr;  // To get a frame.
  // Empty if some were lost for lack of memory.
  std::unordered_map<uint64_t, std::optional<std::vector<Early>>> early_
      ABSL_GUARDED_BY(mutex);
  std::vector<Port*> scheduled_ ABSL_GUARDED_BY(mutex);
  Deferred* first_deferred_ ABSL_GUARDED_BY(mutex) = nullptr;
  Deferred* last_deferred_ ABSL_GUARDED_BY(mutex) = nullptr;
  bool changed_ ABSL_GUARDED_BY(mutex) = false;
  bool moved_ ABSL_GUARDED_BY(mutex) = false;
};

// One group's end of one protocol. The router calls it under its lock.
class Port {
 public:
  enum Protocol : uint8_t { kCollectives, kMessages };

  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;

  // Frames are delivered from one to the other. Close may come without Open.
  void Open();
  void Close();

 protected:
  // `routes` has one for each rank of the group, and must outlive the port.
  Port(Router& router, uint64_t group, Protocol protocol, int rank,
       absl::Span<const Route> routes);
  ~Port() = default;

  // It must not send: Schedule gives it the chance.
  virtual absl::Status OnFrame(const Frame& frame, Bytes payload) = 0;
  // As Transport::Placer. OnFrame may then find the payload there already.
  virtual std::byte* PlaceFor(const Frame& /*frame*/, size_t /*size*/) {
    return nullptr;
  }
  // Sends what it can. Returns whether some is left that only lacks room.
  virtual bool Advance() = 0;
  // A transport has failed, a frame made no sense, or memory ran out.
  virtual void OnError(const absl::Status& error) = 0;

  // The way to `rank` is gone, and `LossOf` says why. It fails the calls that
  // wait for that rank, and returns whether there are any. With none it is no
  // error, since the rank may have finished.
  virtual bool OnLoss(int rank) = 0;

  // Null unless the way to `rank` is gone.
  const absl::Status* LossOf(int rank) const {
    if (losses_.empty()) return nullptr;
    const auto found = losses_.find(rank);
    return found == losses_.end() ? nullptr : &found->second;
  }

  // As Transport::Send. What is sent to a rank that is lost is dropped.
  std::optional<size_t> Send(int rank, Frame frame, Bytes payload = {})
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex) {
    if (LossOf(rank) != nullptr) return payload.size();
    frame.port = id_;
    frame.source = rank_;
    const std::optional<size_t> sent = routes_[rank].transport->Send(
        routes_[rank].peer, std::bit_cast<Transport::Header>(frame), payload);
    if (sent) router_.moved_ = router_.changed_ = true;
    if (routes_[rank].transport->needs_polling()) Schedule();
    return sent;
  }

  // As Transport::Flush, for the frames of every port of this group.
  bool IsFlushed(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);

  // Has Advance called at each poll, until it returns false.
  void Schedule() ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);

  static absl::Status Malformed(const Frame& frame);

  Router& router_;
  const int rank_;
  const absl::Span<const Route> routes_;

 private:
  friend class Router;

  bool ComesFrom(Route from, const Frame& frame) const {
    return frame.source >= 0 && frame.source < std::ssize(routes_) &&
           routes_[frame.source] == from;
  }

  void NoteLoss(Route route, const absl::Status& why, bool lasting);

  const uint64_t id_;
  std::vector<Transport*> transports_;  // Those of the routes, each once.
  std::map<int, absl::Status> losses_;  // By rank.
  bool scheduled_ = false;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_ROUTER_H_
