// A stack of its own for straight-line code, so that the code can stop half way
// without holding a thread, and go on later on any thread.
//
//   fiber->Start([&] { First(); fiber->Suspend(); Second(); });
//   fiber->Resume();  // Runs First.
//   fiber->Resume();  // Runs Second.
//
// Since it may change threads, code on a fiber must not suspend while it holds
// a lock, handles an exception or relies on a thread-local variable. As on
// Weft's threads, asynchronous signals are blocked there.

#ifndef WEFT_BASE_FIBER_H_
#define WEFT_BASE_FIBER_H_

#include <ucontext.h>

#include <cstddef>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace weft {

// For one thread at a time. Destroy it only when it is finished.
class Fiber {
 public:
  static absl::StatusOr<std::unique_ptr<Fiber>> Create();
  ~Fiber();

  // Whether the last body has returned, and has been destroyed.
  bool finished() const { return body_ == nullptr; }

  // Gives a finished fiber another body, which must not throw.
  void Start(absl::AnyInvocable<void()> body);

  // Runs the body until it suspends or returns.
  void Resume();

  // Called by the body. Makes Resume return.
  void Suspend();

 private:
  // What the sanitizers must be told of a stack that they did not make.
  struct Side {
    ucontext_t context = {};
    const void* stack = nullptr;
    size_t stack_size = 0;
    void* tsan_fiber = nullptr;
  };

  explicit Fiber(void* memory);
  static void Main();
  static void Switch(Side& from, Side& to);

  void* const memory_;
  Side inside_;
  Side outside_;
  absl::AnyInvocable<void()> body_;
};

}  // namespace weft

#endif  // WEFT_BASE_FIBER_H_
