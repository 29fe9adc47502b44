#include "weft/process_group/core/flight_recorder.h"

#include <algorithm>
#include <cstddef>
#include <utility>

namespace weft {

static_assert(offsetof(Descriptor, collective) == 0 &&
              offsetof(Descriptor, count) == sizeof(uint64_t));

template <typename T, int64_t kSize>
int64_t FlightRecorder::Ring<T, kSize>::Start(T entry) {
  if (std::ssize(entries) == kSize) {
    entries.pop_front();
    ++first;
  }
  entry.start = Time::clock::now();
  entries.push_back(entry);
  return first + std::ssize(entries) - 1;
}

template <typename T, int64_t kSize>
T* FlightRecorder::Ring<T, kSize>::Finish(int64_t number, bool ok) {
  if (number < first) return nullptr;
  T& entry = entries[number - first];
  entry.end = Time::clock::now();
  entry.state = ok ? State::kDone : State::kFailed;
  return &entry;
}

int64_t FlightRecorder::StartMessage(Message message) {
  std::lock_guard lock(mutex_);
  return messages_.Start(message);
}

void FlightRecorder::FinishMessage(int64_t number, bool ok, int peer) {
  std::lock_guard lock(mutex_);
  if (Message* message = messages_.Finish(number, ok)) message->peer = peer;
}

int FlightRecorder::AddLane(std::string name) {
  std::lock_guard lock(mutex_);
  lanes_.push_back(std::move(name));
  return static_cast<int>(lanes_.size()) - 1;
}

int64_t FlightRecorder::StartStep(int lane, const char* name, int64_t chunk) {
  std::lock_guard lock(mutex_);
  return steps_.Start({{}, name, lane, latest_.load(), chunk});
}

void FlightRecorder::FinishStep(int64_t number, bool ok) {
  std::lock_guard lock(mutex_);
  steps_.Finish(number, ok);
}

std::optional<FlightRecorder::Call> FlightRecorder::ReadCall(
    int64_t sequence) const {
  const Slot& slot = slots_[sequence % kCalls];
  if (slot.sequence.load() != sequence) return std::nullopt;
  Call call = {{slot.state.load(), slot.start.load(), slot.end.load()},
               sequence};
  const uint64_t kind = slot.kind.load();
  std::memcpy(static_cast<void*>(&call.descriptor), &kind, sizeof(kind));
  call.descriptor.count = slot.count.load();
  if (slot.sequence.load() != sequence) return std::nullopt;
  return call;
}

FlightRecorder::Snapshot FlightRecorder::Read() const {
  Snapshot snapshot;
  const auto last = latest_.load();
  Time latest;
  for (int64_t sequence = std::max<int64_t>(last - kCalls, 0) + 1;
       sequence <= last; ++sequence) {
    std::optional<Call> call = ReadCall(sequence);
    if (!call) continue;
    // Short calls are timed by a coarse clock, which lags the exact one.
    latest = call->start = std::max(call->start, latest);
    latest = call->end = std::max(call->end, latest);
    snapshot.calls.push_back(*call);
  }
  std::lock_guard lock(mutex_);
  snapshot.messages.assign(messages_.entries.begin(), messages_.entries.end());
  snapshot.steps.assign(steps_.entries.begin(), steps_.entries.end());
  snapshot.lanes = lanes_;
  return snapshot;
}

}  // namespace weft
