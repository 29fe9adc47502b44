#include "weft/base/executor.h"

#include <functional>
#include <latch>
#include <set>
#include <vector>

#include "weft/base/no_new_threads.h"
#include "weft/base/testing.h"

namespace weft {
namespace {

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

TEST(ThreadPool, TasksThatWaitForEachOtherAllGetAThread) {
  constexpr int kTasks = 8;
  ASSERT_OK_AND_ASSIGN(const auto timer, Timer::Start());
  std::latch everyone(kTasks);
  ThreadPool pool("test", 2, timer.get());
  for (int i = 0; i < kTasks; ++i) {
    ASSERT_OK(pool.Post([&] { everyone.arrive_and_wait(); }));
  }
  everyone.wait();
}

TEST(ThreadPool, ManyExecutorsShareItsThreads) {
  Mutex mutex;
  std::set<std::thread::id> threads;
  int runs = 0;
  {
    ThreadPool pool("test", 2);
    std::list<SerialExecutor> executors;
    for (int i = 0; i < 100; ++i) {
      ASSERT_OK(executors.emplace_back(pool).Post([&] {
        const MutexLock lock(mutex);
        threads.insert(std::this_thread::get_id());
        ++runs;
      }));
    }
  }
  EXPECT_EQ(runs, 100);
  EXPECT_LE(threads.size(), 2u);
}

}  // namespace
}  // namespace weft
