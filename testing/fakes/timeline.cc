#include "weft/testing/fakes/timeline.h"

#include <thread>

#include "absl/time/time.h"

namespace weft::testing::fake {

void Timeline::Push(std::function<void()> item) {
  constexpr absl::Duration kLateness = absl::Milliseconds(200);
  const std::lock_guard lock(mutex_);
  if (queued_ == 0) std::thread(&Timeline::Run, shared_from_this()).detach();
  items_.emplace_back(std::move(item), DeadlineAfter(kLateness));
  if (queued_++ == done_) work_.notify_one();
}

size_t Timeline::end() {
  const std::lock_guard lock(mutex_);
  return queued_;
}

bool Timeline::Reach(size_t position, Deadline deadline) {
  std::unique_lock lock(mutex_);
  if (position > wanted_) {
    wanted_ = position;
    work_.notify_one();
  }
  if (done_ >= position || HasPassed(deadline)) return done_ >= position;
  return progress_.wait_until(lock, deadline,
                              [&] { return done_ >= position; });
}

void Timeline::Close() {
  const std::lock_guard lock(mutex_);
  closing_ = true;
  work_.notify_one();
}

void Timeline::Run() {
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [&] { return closing_ || !items_.empty(); });
    if (items_.empty()) return;
    work_.wait_until(lock, items_.front().second,
                     [&] { return closing_ || wanted_ > done_; });
    std::function<void()> item = std::move(items_.front().first);
    items_.pop_front();
    lock.unlock();
    std::exchange(item, nullptr)();
    lock.lock();
    ++done_;
    progress_.notify_all();
  }
}

}  // namespace weft::testing::fake
