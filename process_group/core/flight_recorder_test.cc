#include "weft/process_group/core/flight_recorder.h"

#include <atomic>
#include <thread>

#include "gtest/gtest.h"

namespace weft {
namespace {

using State = Journal::State;

Journal::Time At(int64_t nanoseconds) {
  return Journal::Time(std::chrono::nanoseconds(nanoseconds));
}

// Every field follows from the sequence number, so a torn entry shows.
void Record(Journal& journal, int64_t sequence) {
  journal.Start(sequence, Collective::kReduce, At(10 * sequence));
  journal.Describe({.collective = Collective::kReduce,
                    .root = static_cast<int>(sequence % 1000),
                    .count = 3 * sequence});
  journal.Finish(sequence % 2 == 0, At(10 * sequence + 5));
}

void ExpectWhole(const Journal::Call& call) {
  EXPECT_EQ(call.start, At(10 * call.sequence));
  if (call.state == State::kRunning) return;
  EXPECT_EQ(call.end, At(10 * call.sequence + 5));
  EXPECT_EQ(call.state, call.sequence % 2 == 0 ? State::kDone : State::kFailed);
  EXPECT_EQ(call.descriptor.root, call.sequence % 1000);
  EXPECT_EQ(call.descriptor.count, 3 * call.sequence);
}

TEST(JournalTest, KeepsTheLatestCallsInOrder) {
  Journal journal;
  EXPECT_TRUE(journal.Read().calls.empty());
  for (int64_t sequence = 1; sequence <= 1000; ++sequence) {
    Record(journal, sequence);
  }
  int64_t next = 1000 - Journal::kCalls;
  for (const Journal::Call& call : journal.Read().calls) {
    EXPECT_EQ(call.sequence, ++next);
    ExpectWhole(call);
  }
  EXPECT_EQ(next, 1000);
}

TEST(JournalTest, AReaderSeesNoTornEntryWhileTheRingTurns) {
  Journal journal;
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int64_t sequence = 1; !stop.stop_requested(); ++sequence) {
      Record(journal, sequence);
    }
  });
  for (int seen = 0; seen < 20000 && !HasFailure();) {
    for (const Journal::Call& call : journal.Read().calls) {
      ExpectWhole(call);
      ++seen;
    }
  }
}

TEST(JournalTest, AMessageThatWasOverwrittenFinishesNoOther) {
  Journal journal;
  const int64_t old = journal.StartMessage({});
  int64_t last = 0;
  for (int i = 0; i < Journal::kMessages; ++i) last = journal.StartMessage({});
  journal.FinishMessage(old, true, 1);
  journal.FinishMessage(last, true, 2);

  const auto messages = journal.Read().messages;
  ASSERT_EQ(messages.size(), Journal::kMessages);
  EXPECT_EQ(messages.front().state, State::kRunning);
  EXPECT_EQ(messages.back().state, State::kDone);
  EXPECT_EQ(messages.back().peer, 2);
}

}  // namespace
}  // namespace weft
