#include "weft/python/native/interpreter.h"

#include <pthread.h>

#include <atomic>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "pybind11/pybind11.h"

namespace weft::python {
namespace {

namespace py = pybind11;

std::atomic<bool> ended = false;
std::atomic<int> running = 0;
thread_local bool in_callback = false;

// A forked child has none of the threads that were counted.
[[maybe_unused]] const int at_fork =
    pthread_atfork(nullptr, nullptr, [] { running = in_callback ? 1 : 0; });

}  // namespace

void WithoutGil(absl::FunctionRef<void()> task) {
  if (!Py_IsInitialized() || !PyGILState_Check()) return task();
  const py::gil_scoped_release released;
  task();
}

bool WhileInterpreterLives(absl::FunctionRef<void()> task) {
  ++running;
  const absl::Cleanup leave = [outer = std::exchange(in_callback, true)] {
    in_callback = outer;
    if (--running == 0) running.notify_all();
  };
  if (ended) return false;
  task();
  return true;
}

bool InCallback() { return in_callback; }

void EndInterpreter() {
  ended = true;
  WithoutGil([] {
    while (const int count = running) running.wait(count);
  });
}

bool InterpreterHasEnded() { return ended; }

bool HandlingFailure() {
  const py::gil_scoped_acquire gil;
  const py::tuple info = py::module_::import("sys").attr("exc_info")();
  const py::object error = info[1];
  if (!py::isinstance(error, PyExc_SystemExit)) return !error.is_none();
  return py::bool_(error.attr("code"));
}

}  // namespace weft::python
