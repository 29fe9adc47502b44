#include "weft/process_group/core/flight_recorder.h"

#include <atomic>
#include <thread>

#include "gtest/gtest.h"

namespace weft {
namespace {

using State = FlightRecorder::State;

FlightRecorder::Time At(int64_t nanoseconds) {
  return FlightRecorder::Time(std::chrono::nanoseconds(nanoseconds));
}

// Every field follows from the sequence number, so a torn entry shows.
void Record(FlightRecorder& recorder, int64_t sequence) {
  recorder.Start(sequence, Collective::kReduce, At(10 * sequence));
  recorder.Describe({.collective = Collective::kReduce,
                     .root = static_cast<int>(sequence % 1000),
                     .count = 3 * sequence});
  recorder.Finish(sequence % 2 == 0, At(10 * sequence + 5));
}

void ExpectWhole(const FlightRecorder::Call& call) {
  EXPECT_EQ(call.start, At(10 * call.sequence));
  if (call.state == State::kRunning) return;
  EXPECT_EQ(call.end, At(10 * call.sequence + 5));
  EXPECT_EQ(call.state, call.sequence % 2 == 0 ? State::kDone : State::kFailed);
  EXPECT_EQ(call.descriptor.root, call.sequence % 1000);
  EXPECT_EQ(call.descriptor.count, 3 * call.sequence);
}

TEST(FlightRecorderTest, KeepsTheLatestCallsInOrder) {
  FlightRecorder recorder;
  EXPECT_TRUE(recorder.Read().calls.empty());
  for (int64_t sequence = 1; sequence <= 1000; ++sequence) {
    Record(recorder, sequence);
  }
  int64_t next = 1000 - FlightRecorder::kCalls;
  for (const FlightRecorder::Call& call : recorder.Read().calls) {
    EXPECT_EQ(call.sequence, ++next);
    ExpectWhole(call);
  }
  EXPECT_EQ(next, 1000);
}

TEST(FlightRecorderTest, AReaderSeesNoTornEntryWhileTheRingTurns) {
  FlightRecorder recorder;
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int64_t sequence = 1; !stop.stop_requested(); ++sequence) {
      Record(recorder, sequence);
    }
  });
  for (int seen = 0; seen < 20000 && !HasFailure();) {
    for (const FlightRecorder::Call& call : recorder.Read().calls) {
      ExpectWhole(call);
      ++seen;
    }
  }
}

TEST(FlightRecorderTest, AMessageThatWasOverwrittenFinishesNoOther) {
  FlightRecorder recorder;
  const int64_t old = recorder.StartMessage(false, 0, 0, Tensor(), At(1));
  int64_t last = 0;
  for (int i = 0; i < FlightRecorder::kMessages; ++i)
    last = recorder.StartMessage(false, 0, 0, Tensor(), At(1));
  recorder.FinishMessage(old, true, 1, At(2));
  recorder.FinishMessage(last, true, 2, At(2));

  const auto messages = recorder.Read().messages;
  ASSERT_EQ(messages.size(), FlightRecorder::kMessages);
  EXPECT_EQ(messages.front().state, State::kRunning);
  EXPECT_EQ(messages.back().state, State::kDone);
  EXPECT_EQ(messages.back().peer, 2);
}

}  // namespace
}  // namespace weft
