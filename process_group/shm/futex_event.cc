#include "weft/process_group/shm/futex_event.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>

namespace weft::shm {
namespace {

// Sleeping and waking cost tens of microseconds, and more in a virtual machine.
// Yielding this long first keeps them out of a run of calls.
constexpr std::chrono::microseconds kYieldTime(500);

}  // namespace

void FutexEvent::Wake() {
  ++rings_;
  syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX);
}

void FutexEvent::SleepUnless(absl::FunctionRef<bool()> ready) {
  ++sleepers_;
  const uint32_t rings = rings_.load();
  if (!ready()) syscall(SYS_futex, &rings_, FUTEX_WAIT, rings, nullptr);
  --sleepers_;
}

bool Waiter::AwaitSlowly(FutexEvent& event,
                         absl::FunctionRef<bool()> ready) const {
  if (ready()) return true;
  const auto bedtime = std::chrono::steady_clock::now() + kYieldTime;
  bool done = false;
  const auto over = [&] { return (done = ready()) || aborted(); };
  do {
    if (std::chrono::steady_clock::now() < bedtime) {
      sched_yield();
    } else {
      event.SleepUnless(over);
    }
  } while (!done && !over());
  return done;
}

}  // namespace weft::shm
