#include "weft/process_group/core/flight_recorder.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace weft {

static_assert(offsetof(Descriptor, collective) == 0 &&
              offsetof(Descriptor, count) == sizeof(uint64_t));

int FlightRecorder::AddLane(std::string name) {
  const MutexLock lock(mutex_);
  lanes_.push_back(std::move(name));
  return static_cast<int>(lanes_.size()) - 1;
}

int64_t FlightRecorder::StartStep(int lane, const char* name, int64_t chunk) {
  const MutexLock lock(mutex_);
  if (std::ssize(steps_) == kSteps) {
    steps_.pop_front();
    ++first_step_;
  }
  steps_.push_back(
      {{.start = Time::clock::now()}, name, lane, calls_.latest.load(), chunk});
  return first_step_ + std::ssize(steps_) - 1;
}

void FlightRecorder::FinishStep(int64_t number, bool ok) {
  const MutexLock lock(mutex_);
  if (number < first_step_) return;
  Step& step = steps_[number - first_step_];
  step.end = Time::clock::now();
  step.state = ok ? State::kDone : State::kFailed;
}

template <typename Entry, typename Make>
std::vector<Entry> FlightRecorder::Ring::Read(Make make) const {
  std::vector<Entry> entries;
  const int64_t last = latest.load();
  for (int64_t sequence = std::max<int64_t>(last - kCalls, 0) + 1;
       sequence <= last; ++sequence) {
    const Slot& slot = slots[sequence % kCalls];
    if (slot.sequence.load() != sequence) continue;
    const Span span = {slot.state.load(), slot.start.load(), slot.end.load()};
    const Entry entry = make(span, sequence, slot);
    if (slot.sequence.load() == sequence) entries.push_back(entry);
  }
  return entries;
}

FlightRecorder::Snapshot FlightRecorder::Read() const {
  Snapshot snapshot;
  snapshot.calls =
      calls_.Read<Call>([](Span span, int64_t sequence, const Slot& slot) {
        Call call = {span, sequence};
        const uint64_t kind = slot.kind.load();
        std::memcpy(static_cast<void*>(&call.descriptor), &kind, sizeof(kind));
        call.descriptor.count = slot.count.load();
        return call;
      });
  snapshot.messages =
      messages_.Read<Message>([](Span span, int64_t, const Slot& slot) {
        const auto label = std::bit_cast<Label>(slot.kind.load());
        return Message{span,      label.is_send, slot.peer.load(),
                       label.tag, label.dtype,   slot.count.load()};
      });
  // Short ones are timed by a coarse clock, which lags the exact one.
  Time latest;
  for (Call& call : snapshot.calls) {
    latest = call.start = std::max(call.start, latest);
    latest = call.end = std::max(call.end, latest);
  }
  latest = Time();
  for (Message& message : snapshot.messages) {
    latest = message.start = std::max(message.start, latest);
    message.end = std::max(message.end, latest);
  }
  const MutexLock lock(mutex_);
  snapshot.steps.assign(steps_.begin(), steps_.end());
  snapshot.lanes = lanes_;
  return snapshot;
}

}  // namespace weft
