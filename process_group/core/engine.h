// The progress engine: the one way in which anything in a job waits.
//
// Whoever waits makes the progress. A thread in Await polls the transports, and
// runs the async calls that it is waiting for. What nobody waits for is left to
// one progress thread, which sleeps while there is none.
//
// Algorithms are straight-line code that calls Await. For a blocking call that
// code runs on the caller's stack. For an async one it runs on a fiber, which
// Await suspends, so one thread can have any number of calls under way and none
// holds up another.

#ifndef WEFT_PROCESS_GROUP_CORE_ENGINE_H_
#define WEFT_PROCESS_GROUP_CORE_ENGINE_H_

#include <atomic>
#include <chrono>
#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/base/deadline.h"
#include "weft/base/executor.h"
#include "weft/base/futex_event.h"
#include "weft/base/mutex.h"
#include "weft/base/timer.h"
#include "weft/process_group/p2p/router.h"

namespace weft {

class Engine;
class Fiber;

// Tasks that run one at a time, in order, and wait only through the engine. It
// has a fiber while it has tasks. Thread-safe.
class TaskQueue : public std::enable_shared_from_this<TaskQueue> {
 public:
  explicit TaskQueue(Engine& engine);
  ~TaskQueue();

  // Fails, dropping the task, only for lack of memory. A task must not throw.
  absl::Status Post(absl::AnyInvocable<void()> task);

  // Waits until no task is left. Not to be called from one of them.
  void Drain();

 private:
  friend class Engine;

  // Whether a task can go on. If so, and if `run`, runs it until it next waits.
  bool Step(bool run);
  void RunFiber();
  void Suspend(absl::FunctionRef<bool()> ready, bool polled);

  Engine& engine_;
  std::atomic<int> unfinished_ = 0;
  std::atomic<int> drivers_ = 0;  // Threads that wait for it, and so run it.
  std::atomic<bool> polled_ = false;  // Nothing will signal its task's wait.
  bool listed_ = false;               // Guarded by the engine's mutex.

  Mutex mutex_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::unique_ptr<Fiber> fiber_ ABSL_GUARDED_BY(mutex_);

  // The rest belongs to the thread that has set this.
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> contended_ = false;  // Another thread has tried since.
  Fiber* running_ = nullptr;
  const absl::FunctionRef<bool()>* awaited_ = nullptr;
  int waits_ = 0;
};

struct EngineOptions {
  // Sleeping and waking cost tens of microseconds, and more in a virtual
  // machine. Yielding for this long keeps them out of a run of calls.
  static constexpr std::chrono::microseconds kLongYield{500};

  // What all of the rank's waits sleep on. Peers that share memory with it
  // signal it directly. Null makes one.
  std::shared_ptr<FutexEvent> event = nullptr;
  // A wait spins for a few microseconds if this is set, then yields its core
  // for `yield_time`, and then sleeps.
  bool spin = false;
  std::chrono::microseconds yield_time{20};
};

struct AwaitOptions {
  Deadline deadline = Deadline::max();
  // Nothing will call Notify, so look again at least once a millisecond.
  bool polled = false;
  // The queue whose tasks lead to what is awaited.
  TaskQueue* queue = nullptr;
  bool spin = true;  // As far as the engine's options allow.
};

// Thread-safe. Its last owner must not be one of its own threads.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  static absl::StatusOr<std::shared_ptr<Engine>> Create(EngineOptions options);
  ~Engine();

  // Waits until `ready` returns true, after which it is not called again.
  // Returns false at the deadline. `ready` must not block or throw, and other
  // threads may be the ones to call it.
  bool Await(absl::FunctionRef<bool()> ready, const AwaitOptions& options = {});

  // Lets the other tasks run, if this is one. A task that keeps finding what it
  // waits for without Await calls this now and then.
  void Yield();

  // To be called after any change that a wait may be waiting for. That change
  // must be sequentially consistent, or made under a lock that `ready` takes.
  void Notify() { options_.event->Signal(); }

  // Runs a call into a library that can only block: on the pool if this is a
  // fiber, and else here. Lack of memory, in the call or before it, is a
  // status.
  absl::Status RunBlocking(absl::FunctionRef<absl::Status()> call);

  // Says that the router has something pending that nobody may wait for. Most
  // such messages are awaited at once, so in a run of them the progress thread
  // is not woken, and looks a fraction of a millisecond later.
  void Remind();

  // Whether this is a task, which must leave its waiting to Await.
  static bool InTask();
  // Whether a wait on this thread may spin.
  bool MaySpin() const { return options_.spin && !InTask(); }

  Router& router() { return router_; }
  Timer& timer() { return *timer_; }
  // For callbacks, and whatever else may block.
  ThreadPool& pool() { return pool_; }

  // Tells the processor that this is a spin loop.
  static void Relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }
  static constexpr int kSpins = 128;

 private:
  friend class TaskQueue;

  Engine(EngineOptions options, std::unique_ptr<Timer> timer);

  // The wait of a thread. `step` is as TaskQueue::Step, for any queues, and
  // sets its second argument if one of them is polled.
  bool Drive(absl::FunctionRef<bool()> ready, const AwaitOptions& options,
             absl::FunctionRef<bool(bool run, bool& polled)> step);

  void RunProgressThread();
  bool HasUnattendedWork();
  bool StepQueues(bool run, bool& polled);
  void WakeProgressThread();

  const EngineOptions options_;
  Router router_{options_.event};
  const std::unique_ptr<Timer> timer_;
  ThreadPool pool_;

  std::atomic<int> waiters_ = 0;  // Threads in Await.
  std::atomic<bool> reminded_ = false;
  std::atomic<bool> parked_ = false;

  Mutex mutex_;
  CondVar wake_;
  // Those that have had tasks lately. Only the progress thread removes any.
  std::vector<std::shared_ptr<TaskQueue>> queues_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::unique_ptr<Fiber>> spare_fibers_ ABSL_GUARDED_BY(mutex_);
  bool woken_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_ENGINE_H_
