#include "weft/base/thread.h"

#include <csignal>
#include <functional>
#include <vector>

#include "weft/base/no_new_threads.h"
#include "weft/base/testing.h"

namespace weft {
namespace {

TEST(Thread, BlocksSignalsOnlyInTheNewThread) {
  const auto blocked = [](int signal) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return sigismember(&mask, signal) == 1;
  };
  bool interrupt = false;
  bool fault = true;
  ASSERT_OK(StartThread("test", [&] {
    interrupt = blocked(SIGINT);
    fault = blocked(SIGSEGV);
  }));
  EXPECT_TRUE(interrupt);
  EXPECT_FALSE(fault);
  EXPECT_FALSE(blocked(SIGINT));
}

TEST(SerialExecutor, RunsInOrderAndFinishesWhatTasksPost) {
  std::vector<int> order;
  {
    std::function<void(int)> step;
    SerialExecutor executor("test");
    step = [&](int i) {
      order.push_back(i);
      if (i == 3) return;
      EXPECT_OK(executor.Post([&, i] { step(i + 1); }));
    };
    ASSERT_OK(executor.Post([&] { order.push_back(0); }));
    ASSERT_OK(executor.Post([&] { step(1); }));
  }
  EXPECT_THAT(order, ::testing::ElementsAre(0, 1, 2, 3));
}

TEST(SerialExecutor, OnceStartedItNeedsNoNewThread) {
  int runs = 0;
  SerialExecutor started("started");
  SerialExecutor late("late");
  ASSERT_OK(started.Start());

  const testing::NoNewThreads none;
  const auto refused = testing::FailsWith(absl::StatusCode::kResourceExhausted,
                                          "cannot start thread late");
  EXPECT_THAT(late.Start(), refused);
  EXPECT_THAT(late.Post([] { ADD_FAILURE(); }), refused);
  EXPECT_OK(started.Post([&] { ++runs; }));
  started.Drain();
  EXPECT_EQ(runs, 1);
}

}  // namespace
}  // namespace weft
