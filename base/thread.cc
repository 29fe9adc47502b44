#include "weft/base/thread.h"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft {

absl::StatusOr<std::jthread> StartThread(const char* name,
                                         absl::AnyInvocable<void()> body) {
  // A thread inherits its creator's mask. Faults stay unblocked, or they would
  // bypass the program's crash handler.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const absl::Cleanup restore = [&before] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  try {
    return std::jthread([name, body = std::move(body)]() mutable {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(absl::StrCat("cannot start thread ",
                                                     name, ": ", error.what(),
                                                     "; check `ulimit -u`"));
  }
}

SerialExecutor::~SerialExecutor() {
  Drain();
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
}

absl::Status SerialExecutor::Post(absl::AnyInvocable<void()> task) {
  {
    std::lock_guard lock(mutex_);
    if (!thread_.joinable()) {
      WEFT_ASSIGN_OR_RETURN(thread_, StartThread(name_, [this] { Run(); }));
    }
    tasks_.push_back(std::move(task));
  }
  work_.notify_one();
  return absl::OkStatus();
}

void SerialExecutor::Drain() {
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return tasks_.empty() && !running_; });
}

void SerialExecutor::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    absl::AnyInvocable<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    running_ = true;
    lock.unlock();
    task();
    task = nullptr;  // What it captured may call back in as it is destroyed.
    lock.lock();
    running_ = false;
    if (tasks_.empty()) idle_.notify_all();
  }
}

}  // namespace weft
