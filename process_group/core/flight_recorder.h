// A group's most recent operations, for whoever has to find out what it was
// doing. Old ones are overwritten, so the size is fixed.
//
// Collectives and messages each have a ring that takes no lock: one thread at a
// time writes it, and a reader drops a slot that changed meanwhile.

#ifndef WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_H_
#define WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_H_

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "weft/base/deadline.h"
#include "weft/base/mutex.h"
#include "weft/process_group/call_header.h"
#include "weft/tensor/tensor.h"

namespace weft {

// Thread-safe, except that collectives come one at a time, and so do messages.
class FlightRecorder {
 public:
  using Time = Deadline;

  enum class State : uint8_t { kRunning, kDone, kFailed };

  struct Span {
    State state = State::kRunning;
    Time start;
    Time end;  // Once it is not running.
  };

  struct Call : Span {
    int64_t sequence = 0;
    Descriptor descriptor;
  };

  struct Message : Span {
    bool is_send = false;
    int peer = 0;  // Negative until a receive from any rank has finished.
    int tag = 0;
    DType dtype = DType::kUint8;
    int64_t count = 0;
  };

  // A stage of a collective, inside its backend. Steps in different lanes may
  // overlap.
  struct Step : Span {
    const char* name = "";
    int lane = 0;
    int64_t sequence = 0;
    int64_t chunk = 0;
  };

  // Oldest first.
  struct Snapshot {
    std::vector<Call> calls;
    std::vector<Message> messages;
    std::vector<Step> steps;
    std::vector<std::string> lanes;
  };

  static constexpr int64_t kCalls = 256;
  static constexpr int64_t kMessages = kCalls;
  static constexpr int64_t kSteps = 2048;

  // The three stages of a collective. Sequence numbers count up from 1.
  void Start(int64_t sequence, Collective collective, Time now) {
    current_ =
        &calls_.Start(sequence, static_cast<uint8_t>(collective), 0, 0, now);
  }

  void Describe(const Descriptor& descriptor) {
    uint64_t kind = 0;
    std::memcpy(&kind, &descriptor, sizeof(kind));
    current_->kind.store(kind, std::memory_order_release);
    current_->count.store(descriptor.count, std::memory_order_release);
  }

  void Finish(bool ok, Time now) { current_->Finish(ok, now); }

  // Each Start returns the number that its Finish takes.
  int64_t StartMessage(bool is_send, int peer, int tag, const Tensor& tensor,
                       Time now) {
    const int64_t number = messages_.latest.load(std::memory_order_relaxed) + 1;
    messages_.Start(
        number, std::bit_cast<uint64_t>(Label{tag, is_send, tensor.dtype()}),
        tensor.numel(), peer, now);
    return number;
  }

  void FinishMessage(int64_t number, bool ok, int peer, Time now) {
    Slot& slot = messages_.slot(number);
    if (slot.sequence.load(std::memory_order_relaxed) != number) return;
    slot.peer.store(peer, std::memory_order_release);
    slot.Finish(ok, now);
  }

  int AddLane(std::string name);
  int64_t StartStep(int lane, const char* name, int64_t chunk);
  void FinishStep(int64_t number, bool ok);

  Snapshot Read() const;

 private:
  struct Label {
    int32_t tag = 0;
    bool is_send = false;
    DType dtype = DType::kUint8;
    uint16_t unused = 0;
  };

  struct Slot {
    void Finish(bool ok, Time now) {
      end.store(now, std::memory_order_release);
      state.store(ok ? State::kDone : State::kFailed,
                  std::memory_order_release);
    }

    std::atomic<int64_t> sequence = 0;  // 0 while the slot changes hands.
    // What precedes a descriptor's count, or a message's label.
    std::atomic<uint64_t> kind = 0;
    std::atomic<int64_t> count = 0;
    std::atomic<Time> start = Time();
    std::atomic<Time> end = Time();
    std::atomic<int> peer = 0;
    std::atomic<State> state = State::kRunning;
  };

  struct Ring {
    Slot& slot(int64_t sequence) {
      return slots[static_cast<uint64_t>(sequence) % kCalls];
    }

    Slot& Start(int64_t sequence, uint64_t kind, int64_t count, int peer,
                Time now) {
      Slot& next = slot(sequence);
      next.sequence.store(0, std::memory_order_relaxed);
      next.kind.store(kind, std::memory_order_release);
      next.count.store(count, std::memory_order_release);
      next.peer.store(peer, std::memory_order_release);
      next.start.store(now, std::memory_order_release);
      next.state.store(State::kRunning, std::memory_order_release);
      next.sequence.store(sequence, std::memory_order_release);
      latest.store(sequence, std::memory_order_release);
      return next;
    }

    // Makes an entry of each slot that holds still, oldest first.
    template <typename Entry, typename Make>
    std::vector<Entry> Read(Make make) const;

    std::atomic<int64_t> latest = 0;
    std::array<Slot, kCalls> slots;
  };

  Ring calls_;
  Slot* current_ = nullptr;
  Ring messages_;

  mutable Mutex mutex_;
  std::deque<Step> steps_ ABSL_GUARDED_BY(mutex_);
  int64_t first_step_ ABSL_GUARDED_BY(mutex_) = 0;
  std::vector<std::string> lanes_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_H_
