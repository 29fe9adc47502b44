// Runs tasks that may block, on as few threads as that allows.

#ifndef WEFT_BASE_EXECUTOR_H_
#define WEFT_BASE_EXECUTOR_H_

#include <cstddef>
#include <deque>
#include <list>
#include <optional>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "weft/base/deadline.h"
#include "weft/base/mutex.h"
#include "weft/base/timer.h"

namespace weft {

// Starts tasks in order, on threads that it starts as they are needed.
// Thread-safe. The destructor runs what is queued.
class ThreadPool {
 public:
  // It keeps up to `size` threads. With a timer, it adds one more whenever all
  // have been stuck for a few milliseconds, so that no task can hold up another
  // for good. Those extra threads end as soon as they are idle.
  ThreadPool(const char* name, size_t size, Timer* timer = nullptr);
  ~ThreadPool();

  // Fails, dropping the task, only if there is no thread and none can start.
  absl::Status Post(absl::AnyInvocable<void()> task);

 private:
  absl::Status AddThread() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Run(std::list<std::jthread>::iterator self);
  void CheckForStall();

  const char* const name_;
  const size_t size_;
  Mutex mutex_;
  CondVar changed_;
  std::deque<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  std::list<std::jthread> threads_ ABSL_GUARDED_BY(mutex_);
  std::jthread ended_ ABSL_GUARDED_BY(mutex_);  // The next to end joins it.
  size_t busy_ ABSL_GUARDED_BY(mutex_) = 0;
  Deadline stalls_at_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<Alarm> alarm_;
};

// Runs tasks one at a time, in order. Thread-safe. The destructor runs what is
// queued.
class SerialExecutor {
 public:
  // On a thread of its own, which the first task starts.
  explicit SerialExecutor(const char* name)
      : own_(std::in_place, name, 1), pool_(*own_) {}
  // On a thread of `pool`, which it holds only while it has tasks.
  explicit SerialExecutor(ThreadPool& pool) : pool_(pool) {}
  ~SerialExecutor() { Drain(); }

  // Starts the thread ahead of the first task, after which Post cannot fail.
  absl::Status Start() {
    return Post([] {});
  }

  // Fails, dropping the task, only if the thread cannot be started.
  absl::Status Post(absl::AnyInvocable<void()> task);

  // Waits until no task is queued or running. Not to be called from a task.
  void Drain();

 private:
  void Run();

  std::optional<ThreadPool> own_;
  ThreadPool& pool_;
  Mutex mutex_;
  CondVar idle_;
  std::list<absl::AnyInvocable<void()>> tasks_ ABSL_GUARDED_BY(mutex_);
  bool running_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weft

#endif  // WEFT_BASE_EXECUTOR_H_
