#include "weft/process_group/core/engine.h"

#include <atomic>
#include <future>
#include <memory>
#include <vector>

#include "weft/base/no_new_threads.h"
#include "weft/base/testing.h"

namespace weft {
namespace {

class EngineTest : public ::testing::Test {
 protected:
  std::shared_ptr<TaskQueue> NewQueue() {
    return std::make_shared<TaskQueue>(*engine_);
  }

  const std::shared_ptr<Engine> engine_ = Engine::Create({}).value();
};

// Each task waits for the one that was posted after it.
TEST_F(EngineTest, TasksGoOnWithNobodyWaitingAndNoMoreThreads) {
  constexpr int kTasks = 200;
  const testing::NoNewThreads none;
  std::atomic<int> next = kTasks - 1;
  std::promise<void> done;
  for (int task = 0; task < kTasks; ++task) {
    ASSERT_OK(NewQueue()->Post([&, task] {
      engine_->Await([&] { return next == task; });
      --next;
      engine_->Notify();
      if (task == 0) done.set_value();
    }));
  }
  done.get_future().wait();
  EXPECT_EQ(next, -1);
}

TEST_F(EngineTest, WhoeverWaitsForAQueueRunsIt) {
  // The progress thread is kept busy, so it cannot be the one.
  std::promise<void> busy;
  std::promise<void> release;
  const auto other = NewQueue();
  ASSERT_OK(other->Post([&] {
    busy.set_value();
    release.get_future().wait();
  }));
  busy.get_future().wait();

  const auto queue = NewQueue();
  std::vector<int> order;
  for (int task = 0; task < 3; ++task) {
    ASSERT_OK(queue->Post([&, task] {
      engine_->Yield();
      order.push_back(task);
    }));
  }
  queue->Drain();
  EXPECT_THAT(order, ::testing::ElementsAre(0, 1, 2));
  release.set_value();
  other->Drain();
}

TEST_F(EngineTest, ACallThatBlocksHoldsUpNoOtherTask) {
  std::promise<void> release;
  std::promise<void> done;
  const auto blocked = NewQueue();
  ASSERT_OK(blocked->Post([&] {
    EXPECT_OK(engine_->RunBlocking([&] {
      release.get_future().wait();
      return absl::OkStatus();
    }));
    done.set_value();
  }));
  ASSERT_OK(NewQueue()->Post([&] { release.set_value(); }));
  done.get_future().wait();
  blocked->Drain();
}

TEST_F(EngineTest, AWaitEndsAtItsDeadlineOnAThreadAndInATask) {
  const auto wait = [&] {
    const Deadline deadline = DeadlineAfter(absl::Milliseconds(5));
    EXPECT_FALSE(engine_->Await([] { return false; }, {.deadline = deadline}));
    EXPECT_TRUE(HasPassed(deadline));
    // Nothing signals this one.
    const Deadline later = DeadlineAfter(absl::Milliseconds(5));
    EXPECT_TRUE(
        engine_->Await([&] { return HasPassed(later); }, {.polled = true}));
  };
  wait();
  const auto queue = NewQueue();
  ASSERT_OK(queue->Post(wait));
  queue->Drain();
}

}  // namespace
}  // namespace weft
