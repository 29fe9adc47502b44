#include "weft/base/futex_event.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "absl/time/time.h"

namespace weft {

void FutexEvent::Wake() {
  ++signals_;
  syscall(SYS_futex, &signals_, FUTEX_WAKE, INT_MAX);
}

void FutexEvent::SleepUnless(absl::FunctionRef<bool()> ready,
                             Deadline deadline) {
  ++sleepers_;
  const uint32_t signals = signals_.load();
  if (!ready()) {
    const timespec left = absl::ToTimespec(TimeUntil(deadline));
    syscall(SYS_futex, &signals_, FUTEX_WAIT, signals,
            deadline == Deadline::max() ? nullptr : &left);
  }
  --sleepers_;
}

}  // namespace weft
