#include "weft/base/timer.h"

#include <algorithm>
#include <utility>

#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft {

absl::StatusOr<std::unique_ptr<Timer>> Timer::Start() {
  std::unique_ptr<Timer> timer(new Timer);
  WEFT_ASSIGN_OR_RETURN(
      timer->thread_,
      StartThread("weft-timer", [self = timer.get()] { self->Run(); }));
  return timer;
}

Timer::~Timer() {
  const MutexLock lock(mutex_);
  stopping_ = true;
  changed_.NotifyAll();
}

void Timer::Run() {
  MutexLock lock(mutex_);
  while (!stopping_) {
    const auto first = std::ranges::min_element(
        alarms_, {}, [](const Alarm* alarm) { return alarm->next_.load(); });
    asleep_until_ = first == alarms_.end() ? Never() : (*first)->next_.load();
    if (!HasPassed(asleep_until_)) {
      changed_.WaitUntil(mutex_, std::min(asleep_until_, Never()));
      continue;
    }
    Alarm& alarm = **first;
    alarm.next_ = Deadline::max();
    ringing_ = &alarm;
    lock.Unlock();
    const absl::Status rang = CatchOutOfMemory([&] {
      alarm.ring_();
      return absl::OkStatus();
    });
    if (!rang.ok()) alarm.Set(DeadlineAfter(absl::Milliseconds(100)));
    lock.Lock();
    ringing_ = nullptr;
    changed_.NotifyAll();
  }
}

Alarm::Alarm(Timer& timer, absl::AnyInvocable<void()> ring)
    : timer_(timer), ring_(std::move(ring)) {
  const MutexLock lock(timer_.mutex_);
  timer_.alarms_.push_back(this);
}

void Alarm::Stop() {
  const MutexLock lock(timer_.mutex_);
  std::erase(timer_.alarms_, this);
  while (timer_.ringing_ == this) timer_.changed_.Wait(timer_.mutex_);
}

void Alarm::Advance(Deadline deadline) {
  const MutexLock lock(timer_.mutex_);
  next_ = std::min(next_.load(), deadline);
  if (deadline < timer_.asleep_until_) timer_.changed_.NotifyAll();
}

}  // namespace weft
