// Threads for a library that lives in someone else's process: failing to start
// one is a Status, and they take none of the program's signals.

#ifndef WEFT_BASE_THREAD_H_
#define WEFT_BASE_THREAD_H_

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft {

// `name` is what debuggers show: a literal of at most 15 characters.
absl::StatusOr<std::jthread> StartThread(const char* name,
                                         absl::AnyInvocable<void()> body);

// Runs tasks one at a time, in order, on a thread that the first task starts.
// Thread-safe. The destructor runs what is queued.
class SerialExecutor {
 public:
  explicit SerialExecutor(const char* name) : name_(name) {}
  ~SerialExecutor();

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

  const char* const name_;
  std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable idle_;
  std::deque<absl::AnyInvocable<void()>> tasks_;
  bool running_ = false;
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace weft

#endif  // WEFT_BASE_THREAD_H_
