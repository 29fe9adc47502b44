// Waiting for another process without a lock: spin, then yield, then sleep.

#ifndef WEFT_PROCESS_GROUP_SHM_FUTEX_EVENT_H_
#define WEFT_PROCESS_GROUP_SHM_FUTEX_EVENT_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"

namespace weft::shm {

// Processors fetch cache lines in pairs, so this far apart is truly apart.
inline constexpr size_t kApart = 128;

// Lives in shared memory, where all zeros is its initial state.
//
// One side changes a word and rings; the other counts itself as a sleeper and
// then looks at the word. All four accesses are sequentially consistent, so one
// side always sees the other and no wake-up is lost.
class alignas(kApart) FutexEvent {
 public:
  // Costs one load of a line that rarely changes, unless someone sleeps.
  void Ring() {
    if (sleepers_.load() != 0) Wake();
  }

  // Sleeps until the next ring, unless `ready`. May return early.
  void SleepUnless(absl::FunctionRef<bool()> ready);

 private:
  void Wake();

  std::atomic<uint32_t> rings_;
  std::atomic<uint32_t> sleepers_;
};

// One rank's way of waiting. Thread-safe.
class Waiter {
 public:
  // `crowded` means that the ranks outnumber their cores.
  explicit Waiter(bool crowded) : crowded_(crowded) {}

  bool crowded() const { return crowded_; }

  // Waits until `ready` returns true, which must be followed by a ring of
  // `futex event`. Returns false on Abort. Spinning would only hold up a rank
  // that needs this core.
  template <typename Ready>
  bool Await(FutexEvent& event, Ready ready) const {
    return Await(event, ready, /*spin=*/!crowded_);
  }
  template <typename Ready>
  bool Await(FutexEvent& event, Ready ready, bool spin) const {
    for (int left = spin ? kSpins : 0; left > 0; --left) {
      if (ready()) return true;
      Relax();
    }
    return AwaitSlowly(event, ready);
  }

  // Then ring every futex event that this rank may be sleeping on.
  void Abort() { aborted_ = true; }
  bool aborted() const { return aborted_.load(); }

 private:
  static constexpr int kSpins = 128;  // A few microseconds.

  static void Relax() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");
#endif
  }

  bool AwaitSlowly(FutexEvent& event, absl::FunctionRef<bool()> ready) const;

  const bool crowded_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_FUTEX_EVENT_H_
