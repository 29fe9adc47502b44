#include "weft/base/thread.h"

#include <csignal>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft {

absl::Status Thread::Start(const char* name, absl::AnyInvocable<void()> body) {
  body_ = std::move(body);

  // A new thread inherits this mask. Faults stay deliverable, so that a crash
  // handler still runs.
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) {
    sigdelset(&blocked, fault);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  pthread_t handle;
  const int error = pthread_create(
      &handle, nullptr,
      [](void* self) -> void* {
        static_cast<Thread*>(self)->body_();
        return nullptr;
      },
      this);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);

  if (error != 0) {
    return absl::ErrnoToStatus(error, absl::StrCat("starting thread ", name));
  }
  pthread_setname_np(handle, name);
  handle_ = handle;
  return absl::OkStatus();
}

void Thread::Join() {
  if (handle_) pthread_join(*handle_, nullptr);
  handle_.reset();
}

SerialExecutor::~SerialExecutor() {
  Drain();
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  work_.notify_one();
  thread_.Join();
}

absl::Status SerialExecutor::Post(absl::AnyInvocable<void()> task) {
  {
    std::lock_guard lock(mutex_);
    if (!thread_.started()) {
      WEFT_RETURN_IF_ERROR(thread_.Start(name_, [this] { Run(); }));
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
