#include "weft/process_group/core/engine.h"

#include <sched.h>

#include <algorithm>
#include <utility>

#include "absl/base/attributes.h"
#include "weft/base/fiber.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft {
namespace {

using std::chrono::microseconds;

constexpr size_t kPoolThreads = 3;
constexpr size_t kSpareFibers = 4;
// A task gives way after this many waits, even if none of them had to wait.
constexpr int kWaitsInSlice = 32;
// For what must be polled: how long to yield, and the longest sleep after that.
constexpr microseconds kPollingTime(1000);
// How late the progress thread may be after Remind.
constexpr absl::Duration kNap = absl::Microseconds(250);

// The queue whose task this thread is running. A fiber may change threads, so
// the compiler must not keep the variable's address.
thread_local TaskQueue* current_queue = nullptr;
ABSL_ATTRIBUTE_NOINLINE TaskQueue* CurrentQueue() {
  asm volatile("");
  return current_queue;
}

}  // namespace

TaskQueue::TaskQueue(Engine& engine) : engine_(engine) {}
TaskQueue::~TaskQueue() = default;

absl::Status TaskQueue::Post(absl::AnyInvocable<void()> task) {
  WEFT_RETURN_IF_ERROR(CatchOutOfMemory([&]() -> absl::Status {
    const MutexLock lock(mutex_);
    const MutexLock engine_lock(engine_.mutex_);
    if (fiber_ == nullptr && !engine_.spare_fibers_.empty()) {
      fiber_ = std::move(engine_.spare_fibers_.back());
      engine_.spare_fibers_.pop_back();
    } else if (fiber_ == nullptr) {
      WEFT_ASSIGN_OR_RETURN(fiber_, Fiber::Create());
    }
    if (!listed_) engine_.queues_.push_back(shared_from_this());
    listed_ = true;
    tasks_.push_back(std::move(task));
    ++unfinished_;
    return absl::OkStatus();
  }));
  engine_.WakeProgressThread();
  return absl::OkStatus();
}

void TaskQueue::Drain() {
  engine_.Await([&] { return unfinished_ == 0; }, {.queue = this});
}

bool TaskQueue::Step(bool run) {
  if (unfinished_ == 0) return false;
  // A thread that loses may go to sleep, so the winner must wake it.
  if (claimed_.exchange(true)) {
    contended_ = true;
    if (claimed_.exchange(true)) return false;
  }
  if (awaited_ != nullptr && (*awaited_)()) awaited_ = nullptr;
  const bool runnable = awaited_ == nullptr && unfinished_ > 0;
  if (runnable && run) RunFiber();
  claimed_ = false;
  if ((contended_ && contended_.exchange(false)) || (runnable && run)) {
    engine_.Notify();
  }
  return runnable;
}

void TaskQueue::RunFiber() {
  if (running_ == nullptr) {
    const MutexLock lock(mutex_);
    running_ = fiber_.get();
    running_->Start(std::move(tasks_.front()));
    tasks_.pop_front();
  }
  polled_ = false;
  waits_ = 0;
  TaskQueue* const outer = std::exchange(current_queue, this);
  running_->Resume();
  current_queue = outer;
  if (!running_->finished()) return;

  running_ = nullptr;
  const MutexLock lock(mutex_);
  if (tasks_.empty()) {
    std::unique_ptr<Fiber> fiber = std::move(fiber_);
    const MutexLock engine_lock(engine_.mutex_);
    if (engine_.spare_fibers_.size() < kSpareFibers) {
      engine_.spare_fibers_.push_back(std::move(fiber));
    }
  }
  --unfinished_;
}

void TaskQueue::Suspend(absl::FunctionRef<bool()> ready, bool polled) {
  const bool done = ready();
  if (done && ++waits_ < kWaitsInSlice) return;
  awaited_ = done ? nullptr : &ready;
  polled_ = polled;
  running_->Suspend();
}

absl::StatusOr<std::shared_ptr<Engine>> Engine::Create(EngineOptions options) {
  ReserveMemoryForErrors();
  if (options.event == nullptr) options.event = std::make_shared<FutexEvent>();
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Timer> timer, Timer::Start());
  std::shared_ptr<Engine> engine(
      new Engine(std::move(options), std::move(timer)));
  WEFT_ASSIGN_OR_RETURN(engine->thread_,
                        StartThread("weft-progress", [self = engine.get()] {
                          self->RunProgressThread();
                        }));
  // With one thread there, the pool can fail only for lack of memory.
  WEFT_RETURN_IF_ERROR(engine->pool_.Post([] {}));
  return engine;
}

Engine::Engine(EngineOptions options, std::unique_ptr<Timer> timer)
    : options_(std::move(options)),
      timer_(std::move(timer)),
      pool_("weft-pool", kPoolThreads, timer_.get()) {
  spare_fibers_.reserve(kSpareFibers);
}

Engine::~Engine() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  WakeProgressThread();
}

bool Engine::Await(absl::FunctionRef<bool()> ready,
                   const AwaitOptions& options) {
  if (TaskQueue* const self = CurrentQueue();
      self != nullptr && &self->engine_ == this) {
    const bool timed = options.deadline != Deadline::max();
    bool done = false;
    self->Suspend(
        [&] {
          return (done = ready()) || (timed && HasPassed(options.deadline));
        },
        options.polled || timed);
    return done;
  }
  if (ready()) return true;

  TaskQueue* const queue = options.queue;
  ++waiters_;
  if (queue != nullptr) ++queue->drivers_;
  const bool done = Drive(ready, options, [queue](bool run, bool& polled) {
    if (queue == nullptr) return false;
    const bool runnable = queue->Step(run);
    polled |= queue->polled_;
    return runnable;
  });
  --waiters_;
  if (queue != nullptr && --queue->drivers_ == 0 && queue->unfinished_ > 0) {
    WakeProgressThread();
  } else if (router_.pending > 0) {
    Remind();
  }
  return done;
}

bool Engine::InTask() { return CurrentQueue() != nullptr; }

void Engine::Yield() {
  if (TaskQueue* const self = CurrentQueue()) {
    self->waits_ = kWaitsInSlice;
    self->Suspend([] { return true; }, /*polled=*/false);
  }
}

bool Engine::Drive(absl::FunctionRef<bool()> ready, const AwaitOptions& options,
                   absl::FunctionRef<bool(bool, bool&)> step) {
  const int most_spins = options.spin && options_.spin ? kSpins : 0;
  const bool timed = options.deadline != Deadline::max();
  int spins = 0;
  Deadline idle_since = Deadline::max();
  for (bool done = false; !done;) {
    bool polled = options.polled;
    bool moved = router_.TryPoll();
    moved |= step(/*run=*/true, polled);
    if (ready()) break;
    if (timed && HasPassed(options.deadline)) return false;
    if (moved) {
      spins = 0;
      idle_since = Deadline::max();
      continue;
    }
    if (++spins <= most_spins) continue;

    const Deadline now = Deadline::clock::now();
    idle_since = std::min(idle_since, now);
    const Deadline::duration idle = now - idle_since;
    polled |= router_.must_poll();
    if (idle < (polled ? kPollingTime : options_.yield_time)) {
      sched_yield();
      continue;
    }
    const Deadline next_poll =
        polled ? now + std::min<Deadline::duration>(idle / 16, kPollingTime)
               : Deadline::max();
    options_.event->SleepUnless(
        [&] {
          {
            const Router::Lock lock(router_);
            router_.PrepareToSleep();
            moved = router_.Poll();
          }
          if (moved) idle_since = Deadline::max();
          bool polled_now = false;
          return moved || step(/*run=*/false, polled_now) ||
                 (polled_now && !polled) || (done = ready());
        },
        std::min(next_poll, options.deadline));
  }
  return true;
}

absl::Status Engine::RunBlocking(absl::FunctionRef<absl::Status()> call) {
  if (CurrentQueue() == nullptr) return CatchOutOfMemory(call);
  absl::Status status;
  std::atomic<bool> done = false;
  WEFT_RETURN_IF_ERROR(CatchOutOfMemory([&] {
    return pool_.Post([this, call, &status, &done] {
      status = CatchOutOfMemory(call);
      done = true;
      Notify();
    });
  }));
  Await([&] { return done.load(); });
  return status;
}

void Engine::Remind() {
  if (!reminded_) reminded_ = true;
  if (parked_) WakeProgressThread();
}

void Engine::WakeProgressThread() {
  {
    const MutexLock lock(mutex_);
    woken_ = true;
    parked_ = false;
  }
  wake_.NotifyOne();
  Notify();
}

void Engine::RunProgressThread() {
  while (true) {
    if (HasUnattendedWork()) {
      Drive([&] { return !HasUnattendedWork(); }, {.spin = false},
            [&](bool run, bool& polled) { return StepQueues(run, polled); });
    }
    const MutexLock lock(mutex_);
    if (stopping_) return;
    if (std::exchange(woken_, false)) continue;
    parked_ = true;
    if (reminded_.exchange(false)) {
      parked_ = false;
      wake_.WaitUntil(mutex_, DeadlineAfter(kNap));
    } else {
      wake_.Wait(mutex_);
    }
  }
}

bool Engine::HasUnattendedWork() {
  const MutexLock lock(mutex_);
  std::erase_if(queues_, [](const std::shared_ptr<TaskQueue>& queue) {
    queue->listed_ = queue->unfinished_ > 0;
    return !queue->listed_;
  });
  return (router_.pending > 0 && waiters_ == 0) ||
         std::ranges::any_of(
             queues_, [](const auto& queue) { return queue->drivers_ == 0; });
}

bool Engine::StepQueues(bool run, bool& polled) {
  bool runnable = false;
  MutexLock lock(mutex_);
  // By index, since tasks may add queues.
  for (size_t i = 0; i < queues_.size(); ++i) {
    TaskQueue& queue = *queues_[i];
    if (queue.drivers_ > 0) continue;
    lock.Unlock();
    runnable |= queue.Step(run);
    polled |= queue.polled_;
    lock.Lock();
  }
  return runnable;
}

}  // namespace weft
