// One thread that serves the deadlines of any number of alarms.
//
//   WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Timer> timer, Timer::Start());
//   Alarm alarm(*timer, [&] { FailWhatIsLate(); });
//   alarm.Set(deadline);

#ifndef WEFT_BASE_TIMER_H_
#define WEFT_BASE_TIMER_H_

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "weft/base/deadline.h"
#include "weft/base/mutex.h"

namespace weft {

class Alarm;

// It must outlive its alarms.
class Timer {
 public:
  static absl::StatusOr<std::unique_ptr<Timer>> Start();
  ~Timer();

 private:
  friend class Alarm;

  Timer() = default;
  void Run();

  Mutex mutex_;
  CondVar changed_;
  std::vector<Alarm*> alarms_ ABSL_GUARDED_BY(mutex_);
  const Alarm* ringing_ ABSL_GUARDED_BY(mutex_) = nullptr;
  Deadline asleep_until_ ABSL_GUARDED_BY(mutex_) = Deadline::max();
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

// Thread-safe.
class Alarm {
 public:
  // `ring` runs on the timer's thread, so it must not block. Going off forgets
  // every deadline: `ring` must set again those that still matter.
  Alarm(Timer& timer, absl::AnyInvocable<void()> ring);
  ~Alarm() { Stop(); }

  // Once this returns, `ring` is not running and will not run again.
  void Stop();

  // Makes the alarm go off at `deadline` or before. Record the deadline where
  // `ring` will find it first. One that is no earlier than the current one
  // costs a load, so this can be done in every call.
  void Set(Deadline deadline) {
    if (deadline < next_.load()) Advance(deadline);
  }

 private:
  friend class Timer;

  void Advance(Deadline deadline);

  Timer& timer_;
  absl::AnyInvocable<void()> ring_;
  std::atomic<Deadline> next_ = Deadline::max();  // Set under the timer's lock.
};

}  // namespace weft

#endif  // WEFT_BASE_TIMER_H_
