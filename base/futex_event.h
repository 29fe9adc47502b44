// Something to sleep on that other threads, or other processes, can signal.

#ifndef WEFT_BASE_FUTEX_EVENT_H_
#define WEFT_BASE_FUTEX_EVENT_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "weft/base/deadline.h"

namespace weft {

// May live in shared memory, where all zeros is its initial state.
//
// One side changes a word and signals; the other counts itself as a sleeper and
// then looks at the word. If the word is sequentially consistent, or under a
// lock, one side always sees the other and no wake-up is lost.
class alignas(128) FutexEvent {
 public:
  // Costs one load of a line that rarely changes, unless someone sleeps.
  void Signal() {
    if (sleepers_.load() != 0) Wake();
  }

  // Sleeps until the next signal or the deadline, unless `ready`. May return
  // early.
  void SleepUnless(absl::FunctionRef<bool()> ready, Deadline deadline);

 private:
  void Wake();

  std::atomic<uint32_t> signals_;
  std::atomic<uint32_t> sleepers_;
};

}  // namespace weft

#endif  // WEFT_BASE_FUTEX_EVENT_H_
