#include "weft/base/alarm.h"

#include <algorithm>
#include <utility>

#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft {

absl::Status Alarm::Start(absl::AnyInvocable<void()> ring) {
  auto run = [this, ring = std::move(ring)]() mutable {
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
  };
  WEFT_ASSIGN_OR_RETURN(thread_, StartThread("weft-alarm", std::move(run)));
  return absl::OkStatus();
}

void Alarm::Stop() {
  {
    std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void Alarm::Advance(Deadline deadline) {
  std::lock_guard lock(mutex_);
  next_ = std::min(next_.load(), deadline);
  changed_.notify_one();
}

}  // namespace weft
