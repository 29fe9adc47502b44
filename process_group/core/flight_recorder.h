// A group's most recent operations, for whoever has to find out what it was
// doing. Old ones are overwritten, so the size is fixed.
//
// Collectives have a ring of their own that takes no lock: the one that is
// running writes its slot, and a reader drops a slot that changed meanwhile.

#ifndef WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_H_
#define WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_H_

#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/deadline.h"
#include "weft/process_group/call_header.h"

namespace weft {

// Thread-safe, except that collectives come one at a time.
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
  static constexpr int64_t kMessages = 256;
  static constexpr int64_t kSteps = 2048;

  // The three stages of a collective. Sequence numbers count up from 1.
  void Start(int64_t sequence, Collective collective, Time now) {
    Slot& slot = slots_[static_cast<uint64_t>(sequence) % kCalls];
    current_ = &slot;
    slot.sequence.store(0, std::memory_order_relaxed);
    slot.kind.store(static_cast<uint8_t>(collective),
                    std::memory_order_release);
    slot.count.store(0, std::memory_order_release);
    slot.start.store(now, std::memory_order_release);
    slot.state.store(State::kRunning, std::memory_order_release);
    slot.sequence.store(sequence, std::memory_order_release);
    latest_.store(sequence, std::memory_order_release);
  }

  void Describe(const Descriptor& descriptor) {
    uint64_t kind = 0;
    std::memcpy(&kind, &descriptor, sizeof(kind));
    current_->kind.store(kind, std::memory_order_release);
    current_->count.store(descriptor.count, std::memory_order_release);
  }

  void Finish(bool ok, Time now) {
    current_->end.store(now, std::memory_order_release);
    current_->state.store(ok ? State::kDone : State::kFailed,
                          std::memory_order_release);
  }

  // Each Start returns the number that its Finish takes.
  int64_t StartMessage(Message message);
  void FinishMessage(int64_t number, bool ok, int peer);

  int AddLane(std::string name);
  int64_t StartStep(int lane, const char* name, int64_t chunk);
  void FinishStep(int64_t number, bool ok);

  Snapshot Read() const;

 private:
  struct Slot {
    std::atomic<int64_t> sequence = 0;  // 0 while the slot changes hands.
    std::atomic<uint64_t> kind = 0;     // What precedes a descriptor's count.
    std::atomic<int64_t> count = 0;
    std::atomic<Time> start = Time();
    std::atomic<Time> end = Time();
    std::atomic<State> state = State::kRunning;
  };

  template <typename T, int64_t kSize>
  struct Ring {
    int64_t Start(T entry);
    // Null if the entry has been overwritten.
    T* Finish(int64_t number, bool ok);

    std::deque<T> entries;
    int64_t first = 0;
  };

  std::optional<Call> ReadCall(int64_t sequence) const;

  std::atomic<int64_t> latest_ = 0;
  Slot* current_ = nullptr;
  std::array<Slot, kCalls> slots_;

  mutable std::mutex mutex_;
  Ring<Message, kMessages> messages_;
  Ring<Step, kSteps> steps_;
  std::vector<std::string> lanes_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_H_
