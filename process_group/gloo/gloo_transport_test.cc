#include "weft/process_group/gloo/gloo_transport.h"

#include <memory>
#include <vector>

#include "weft/base/testing.h"
#include "weft/process_group/core/engine.h"
#include "weft/store/memory_store.h"
#include "weft/testing/harness/threads.h"

namespace weft::gloo {
namespace {

using ::weft::testing::Eventually;

// With no group on the engine, nothing polls a transport but the test.
class GlooTransportTest : public ::testing::Test {
 protected:
  GlooTransportTest() {
    const auto store = std::make_shared<MemoryStore>();
    const auto engine = Engine::Create({}).value();
    for (int rank = 0; rank < 3; ++rank) {
      ranks_.push_back(
          CreateTransport({.rank = rank,
                           .size = 3,
                           .address = "127.0.0.1",
                           .timeout = absl::Minutes(1),
                           .engine = engine,
                           .store = store,
                           .background = [](auto task) { task(); }})
              .value());
    }
  }

  // Waits for the connection, if there is none yet.
  void Send(int from, int to, int mark, Bytes payload = {}) {
    ASSERT_TRUE(Eventually([&] {
      return ranks_[from]->Send(to, {std::byte(mark)}, payload).has_value();
    }));
  }

  // Returns how many frames it took for rank 0 to have no room for `to`.
  size_t Fill(int to, int mark) {
    Send(0, to, mark, long_);
    size_t frames = 1;
    while (ranks_[0]->Send(to, {std::byte(mark)}, long_)) ++frames;
    return frames;
  }

  // Polls `rank` until it has that many frames, and returns their marks.
  std::vector<int> Receive(int rank, size_t count) {
    std::vector<int> marks;
    for (const Deadline end = DeadlineAfter(absl::Minutes(1));
         marks.size() < count && !HasPassed(end);) {
      if (ranks_[0] != nullptr && rank != 0) {
        EXPECT_OK(ranks_[0]->Poll([](int, const auto&, Bytes) {}));
      }
      EXPECT_OK(ranks_[rank]->Poll([&](int, const auto& header, Bytes) {
        marks.push_back(static_cast<int>(header[0]));
      }));
    }
    return marks;
  }

  bool IsFlushed(int to, int mark) {
    return ranks_[0]->Flush(
        to, [&](const auto& header) { return header[0] == std::byte(mark); });
  }

  const std::vector<std::byte> long_{200000};
  std::vector<std::shared_ptr<Transport>> ranks_;
};

TEST_F(GlooTransportTest, ARankThatDoesNotPollTakesOnlyItsOwnRoom) {
  const size_t frames = Fill(1, 7);
  EXPECT_LT(frames * long_.size(), 64 << 20);
  EXPECT_TRUE(ranks_[0]->needs_polling());
  Send(0, 2, 8);
  EXPECT_EQ(Receive(2, 1), std::vector{8});
  EXPECT_EQ(Receive(1, frames), std::vector(frames, 7));
  EXPECT_FALSE(ranks_[0]->needs_polling());
}

TEST_F(GlooTransportTest, APeerThatStopsWithinAFrameHoldsUpNoOther) {
  const size_t frames = Fill(1, 7);
  const auto first = std::move(ranks_[0]);
  EXPECT_EQ(Receive(1, frames - 1).size(), frames - 1);
  Send(2, 1, 8);
  EXPECT_EQ(Receive(1, 1), std::vector{8});
}

TEST_F(GlooTransportTest, FlushWaitsOnlyForTheFramesThatMatter) {
  EXPECT_TRUE(IsFlushed(1, 6));
  Send(0, 1, 6);
  const size_t frames = Fill(1, 7);
  EXPECT_TRUE(Eventually([&] { return IsFlushed(1, 6); }));
  EXPECT_FALSE(IsFlushed(1, 7));
  Receive(1, 1 + frames);
  EXPECT_TRUE(Eventually([&] { return IsFlushed(1, 7); }));
}

// A socket that is closed with something unread resets its connection.
TEST_F(GlooTransportTest, FlushedFramesOutliveTheirSender) {
  Send(1, 0, 5);
  for (int i = 0; i < 100; ++i) Send(0, 1, 6);
  ASSERT_TRUE(Eventually([&] { return IsFlushed(1, 6); }));
  ranks_[0] = nullptr;
  Send(1, 0, 5);
  EXPECT_EQ(Receive(1, 100), std::vector(100, 6));
}

}  // namespace
}  // namespace weft::gloo
