// Waiting in ways that Ctrl-C can end.
//
// The caller may hold the GIL, and its task runs without. An interrupted wait
// throws what the signal's handler raised.

#ifndef WEFT_PYTHON_NATIVE_WAITING_H_
#define WEFT_PYTHON_NATIVE_WAITING_H_

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"

namespace weft::python {

// Once, as the module is imported. If Ctrl-C finds the main thread stuck in a
// wait that is not one of these, such as PyTorch's for a future, another thread
// calls `end_others`.
void PrepareWaiting(void (*end_others)());

// Called before the main thread may come to such a wait.
void WatchForInterrupts();

// Runs a task that ends soon after `end` is called, from any thread. An
// interruption does that, unless the task is about to end anyway. Either way it
// has ended on return.
void Block(absl::FunctionRef<void()> task, absl::FunctionRef<void()> end);

// Runs a task that nothing can end, on a thread of its own. An interruption
// leaves it running, so it must own all that it uses.
void RunDetached(absl::AnyInvocable<void()> task);

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_WAITING_H_
