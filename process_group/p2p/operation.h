// The state of the messages in flight, for PointToPoint's own files. All of it
// is guarded by the router's lock, except as noted.

#ifndef WEFT_PROCESS_GROUP_P2P_OPERATION_H_
#define WEFT_PROCESS_GROUP_P2P_OPERATION_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/process_group/p2p/point_to_point.h"

namespace weft {

// What an eager message takes of its sender's credit: about what the receiver
// needs to keep it.
constexpr size_t EagerCost(size_t size) { return size + 256; }

// One send or receive.
struct PointToPoint::Operation {
  std::string Label() const {
    return absl::StrCat(is_send ? "send to " : "recv from ",
                        peer == kAnySource && !is_send
                            ? "any rank"
                            : absl::StrCat("rank ", peer),
                        " with tag ", tag);
  }

  const Tensor* tensor = nullptr;
  int peer = 0;  // A receive's is the sender once it is matched.
  int tag = 0;
  bool is_send = false;
  bool offered = false;
  bool matched = false;
  bool sending = false;    // It is in its peer's queue of that name.
  bool on_device = false;  // A task has it, and only that may finish it.
  bool finished = false;
  Frame offer;
  size_t size = 0;
  size_t moved = 0;
  size_t accepted = 0;
  MutableBytes window;  // The host memory of the bytes that move next.
  Batch* batch = nullptr;
  int64_t entry = 0;  // In the flight recorder.

  // An eager message that cannot go straight to its tensor.
  std::unique_ptr<std::byte[]> copy;
  // For a tensor on an accelerator: when its stream has reached the call.
  std::shared_ptr<Event> ready;
  std::optional<uint64_t> signal;
};

// The messages of one call. A blocking call's is on its stack.
struct PointToPoint::Batch {
  absl::Span<Operation> operations;
  AsyncBatch* async = nullptr;
  size_t unfinished = 0;
  std::chrono::nanoseconds timeout{};
  Deadline deadline;
  Batch* newer = nullptr;
  Batch* older = nullptr;
  // The caller may read these without the lock once `done` is set.
  absl::Status status;
  int source = -1;
  std::atomic<bool> done = false;
};

// Owns what a batch needs once its call has returned, and then itself.
struct PointToPoint::AsyncBatch final : Router::Deferred {
  explicit AsyncBatch(PointToPoint& point_to_point)
      : owner(point_to_point), completion(owner.group_.engine) {}
  void Run() override;

  PointToPoint& owner;
  const Completion completion;
  std::vector<Tensor> tensors;
  std::vector<Operation> operations;
  Batch batch;
};

struct PointToPoint::Peer {
  Peer(int its_rank, size_t its_credit) : rank(its_rank), credit(its_credit) {}

  const int rank;
  bool active = false;

  // To it.
  size_t credit;
  int64_t offers_sent = 0;
  std::deque<Frame> replies;
  std::deque<Operation*> offering;  // In order. An eager one stays until done.
  std::deque<Operation*> sending;   // Accepted. They take turns.
  std::map<uint32_t, Operation*> sends;  // Offered, and not eager.

  // From it.
  int64_t offers_received = 0;
  size_t held = 0;               // Its credit that is in use here.
  size_t owed = 0;               // Of that, what has been received.
  Operation* filling = nullptr;  // The eager message that is half way.
  std::map<uint32_t, Operation*> receives;  // Matched, and not eager.
};

inline PointToPoint::Peer& PointToPoint::PeerOf(int rank) {
  std::unique_ptr<Peer>& peer = peers_[rank];
  if (peer == nullptr) [[unlikely]]
    peer = std::make_unique<Peer>(rank, credit_);
  return *peer;
}

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_OPERATION_H_
