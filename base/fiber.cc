#include "weft/base/fiber.h"

#include <sys/mman.h>

#include <atomic>
#include <utility>

#include "absl/base/attributes.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/thread.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#endif
#ifdef ABSL_HAVE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace weft {
namespace {

// A framework's copies and MPI run here too. Only the pages in use take memory.
constexpr size_t kStackSize = 1 << 20;
constexpr size_t kGuardSize = 64 << 10;

// makecontext passes only integers, so a fiber finds itself here.
thread_local Fiber* resumed = nullptr;

std::atomic<int> fibers = 0;

}  // namespace

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
// LeakSanitizer sees only the stack that each thread is on. So in a process
// that exits without destroying its job, it would report the calls in flight.
extern "C" [[gnu::weak]] int __lsan_is_turned_off() { return fibers > 0; }
#endif

absl::StatusOr<std::unique_ptr<Fiber>> Fiber::Create() {
  void* const memory =
      mmap(nullptr, kGuardSize + kStackSize, PROT_READ | PROT_WRITE,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED) return OutOfMemory();
  mprotect(memory, kGuardSize, PROT_NONE);
  return std::unique_ptr<Fiber>(new Fiber(memory));
}

Fiber::Fiber(void* memory) : memory_(memory) {
  ++fibers;
  void* const stack = static_cast<std::byte*>(memory) + kGuardSize;
  inside_.stack = stack;
  inside_.stack_size = kStackSize;
  getcontext(&inside_.context);
  inside_.context.uc_stack = {.ss_sp = stack, .ss_size = kStackSize};
  inside_.context.uc_sigmask = AsynchronousSignals();
  makecontext(&inside_.context, Main, 0);
  // Else ASan would forget what it knows of this stack at every switch.
  inside_.context.uc_stack = {};
#ifdef ABSL_HAVE_THREAD_SANITIZER
  inside_.tsan_fiber = __tsan_create_fiber(0);
#endif
}

Fiber::~Fiber() {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_destroy_fiber(inside_.tsan_fiber);
#endif
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  __asan_unpoison_memory_region(inside_.stack, kStackSize);
#endif
  munmap(memory_, kGuardSize + kStackSize);
  --fibers;
}

void Fiber::Start(absl::AnyInvocable<void()> body) { body_ = std::move(body); }

void Fiber::Resume() {
  resumed = this;
#ifdef ABSL_HAVE_THREAD_SANITIZER
  outside_.tsan_fiber = __tsan_get_current_fiber();
#endif
  Switch(outside_, inside_);
}

void Fiber::Suspend() { Switch(inside_, outside_); }

void Fiber::Main() {
  Fiber& self = *resumed;
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(nullptr, &self.outside_.stack,
                                  &self.outside_.stack_size);
#endif
  while (true) {
    self.body_();
    self.body_ = nullptr;
    self.Suspend();
  }
}

void Fiber::Switch(Side& from, Side& to) {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  void* frames = nullptr;
  __sanitizer_start_switch_fiber(&frames, to.stack, to.stack_size);
#endif
#ifdef ABSL_HAVE_THREAD_SANITIZER
  __tsan_switch_to_fiber(to.tsan_fiber, 0);
#endif
  swapcontext(&from.context, &to.context);
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  __sanitizer_finish_switch_fiber(frames, &to.stack, &to.stack_size);
#endif
}

}  // namespace weft
