// What Weft's threads and waits owe to the Python interpreter.
//
// PyTorch calls a backend with the GIL or without it. Dropping a tensor may
// take it, and so does a future's callback, so nothing may wait for one of
// Weft's threads while it holds the GIL.

#ifndef WEFT_PYTHON_NATIVE_INTERPRETER_H_
#define WEFT_PYTHON_NATIVE_INTERPRETER_H_

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"

namespace weft::python {

bool HoldsGil();

// Releases the GIL meanwhile, if this thread has it.
void WithoutGil(absl::FunctionRef<void()> task);

// For a thread of Weft's: runs a task that may take the GIL. Returns false
// instead if the interpreter is ending, when taking it would end the thread.
bool WhileInterpreterLives(absl::FunctionRef<void()> task);

// Whether this thread is inside such a task.
bool InCallback();

// Waits until none of those tasks is running, and refuses later ones. If that
// takes long it calls `hurry`, which must end their waits.
void EndInterpreter(absl::FunctionRef<void()> hurry);
bool InterpreterHasEnded();

// The exception, if this thread is in an `except` or `finally` block for one
// other than a SystemExit of success.
std::optional<std::string> FailureBeingHandled();

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_INTERPRETER_H_
