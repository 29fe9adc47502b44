#include "weft/base/executor.h"

#include <utility>

#include "absl/time/time.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft {
namespace {

// Longer than a busy host keeps a thread from its core, as a rule.
constexpr absl::Duration kStall = absl::Milliseconds(10);
// Enough for an extra thread to serve a run of calls.
constexpr absl::Duration kLongestIdle = absl::Milliseconds(50);

}  // namespace

ThreadPool::ThreadPool(const char* name, size_t size, Timer* timer)
    : name_(name), size_(size) {
  if (timer != nullptr) alarm_.emplace(*timer, [this] { CheckForStall(); });
}

ThreadPool::~ThreadPool() {
  MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
  while (!threads_.empty()) changed_.Wait(mutex_);
  lock.Unlock();
  alarm_.reset();
  lock.Lock();
  const std::jthread last = std::move(ended_);
  lock.Unlock();
}

absl::Status ThreadPool::Post(absl::AnyInvocable<void()> task) {
  MutexLock lock(mutex_);
  if (busy_ + tasks_.size() >= threads_.size()) {
    if (threads_.size() < size_) {
      absl::Status status = AddThread();
      if (threads_.empty()) return status;
    }
    if (tasks_.empty()) stalls_at_ = DeadlineAfter(kStall);
    if (alarm_) alarm_->Set(stalls_at_);
  }
  tasks_.push_back(std::move(task));
  changed_.NotifyOne();
  return absl::OkStatus();
}

absl::Status ThreadPool::AddThread() {
  std::list<std::jthread> one(1);
  WEFT_ASSIGN_OR_RETURN(
      one.front(),
      StartThread(name_, [this, self = one.begin()] { Run(self); }));
  threads_.splice(threads_.end(), one);
  return absl::OkStatus();
}

void ThreadPool::CheckForStall() {
  const MutexLock lock(mutex_);
  if (tasks_.empty()) return;
  if (HasPassed(stalls_at_)) {
    stalls_at_ = DeadlineAfter(kStall);
    if (busy_ == threads_.size()) AddThread().IgnoreError();  // Or next time.
  }
  alarm_->Set(stalls_at_);
}

void ThreadPool::Run(std::list<std::jthread>::iterator self) {
  MutexLock lock(mutex_);
  while (!tasks_.empty() || !stopping_) {
    if (!tasks_.empty()) {
      absl::AnyInvocable<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      stalls_at_ = DeadlineAfter(kStall);
      ++busy_;
      lock.Unlock();
      task();
      task = nullptr;  // What it captured may call back in as it is destroyed.
      lock.Lock();
      --busy_;
    } else if (threads_.size() <= size_) {
      changed_.Wait(mutex_);
    } else if (!changed_.WaitUntil(mutex_, DeadlineAfter(kLongestIdle)) &&
               tasks_.empty() && threads_.size() > size_) {
      break;
    }
  }
  const std::jthread previous = std::exchange(ended_, std::move(*self));
  threads_.erase(self);
  if (stopping_) changed_.NotifyAll();
  lock.Unlock();
}

absl::Status SerialExecutor::Post(absl::AnyInvocable<void()> task) {
  const MutexLock lock(mutex_);
  if (!running_) WEFT_RETURN_IF_ERROR(pool_.Post([this] { Run(); }));
  running_ = true;
  tasks_.push_back(std::move(task));
  return absl::OkStatus();
}

void SerialExecutor::Drain() {
  const MutexLock lock(mutex_);
  while (running_) idle_.Wait(mutex_);
}

void SerialExecutor::Run() {
  MutexLock lock(mutex_);
  while (!tasks_.empty()) {
    absl::AnyInvocable<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.Unlock();
    task();
    task = nullptr;
    lock.Lock();
  }
  running_ = false;
  idle_.NotifyAll();
}

}  // namespace weft
