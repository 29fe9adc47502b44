#include "weft/base/alarm.h"

#include <algorithm>
#include <utility>

namespace weft {

absl::Status Alarm::Start(absl::AnyInvocable<void()> ring) {
  return thread_.Start("weft-alarm", [this, ring = std::move(ring)]() mutable {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      const Deadline next = next_;
      if (next == Deadline::max()) {
        changed_.wait(lock);
      } else if (Deadline::clock::now() < next) {
        changed_.wait_until(lock, next);
      } else {
        next_ = Deadline::max();
        lock.unlock();
        ring();
        lock.lock();
      }
    }
  });
}

void Alarm::Stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.Join();
}

void Alarm::Advance(Deadline deadline) {
  std::lock_guard lock(mutex_);
  next_ = std::min(next_.load(), deadline);
  changed_.notify_one();
}

}  // namespace weft
