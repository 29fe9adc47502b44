// A thread that sleeps until the earliest of many deadlines. Setting one that
// is no earlier than the current one costs a load, so it can be done per call.

#ifndef WEFT_BASE_ALARM_H_
#define WEFT_BASE_ALARM_H_

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "weft/base/deadline.h"

namespace weft {

class Alarm {
 public:
  ~Alarm() { Stop(); }

  // Runs `ring` on the alarm's thread whenever it goes off. Going off forgets
  // every deadline, so `ring` must set again those that still matter.
  absl::Status Start(absl::AnyInvocable<void()> ring);

  // Once this returns, `ring` is not running and will not run again.
  void Stop();

  // Makes the alarm go off at `deadline` or before. Thread-safe. Record the
  // deadline where `ring` will find it first, under a lock that `ring` takes.
  void Set(Deadline deadline) {
    if (deadline < next_.load()) Advance(deadline);
  }

 private:
  void Advance(Deadline deadline);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<Deadline> next_ = Deadline::max();
  bool stopping_ = false;
  std::jthread thread_;
};

}  // namespace weft

#endif  // WEFT_BASE_ALARM_H_
