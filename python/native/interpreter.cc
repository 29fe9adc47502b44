#include "weft/python/native/interpreter.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "pybind11/pybind11.h"
#include "weft/base/deadline.h"

namespace weft::python {
namespace {

namespace py = pybind11;

constexpr std::chrono::seconds kHurryAfter(1);

// The number of tasks that are running, or this once they are refused. Until
// then one task may be waiting for another.
constexpr int kEnded = -1;
std::atomic<int> running = 0;
thread_local bool in_callback = false;

// A forked child has none of the threads that were counted.
[[maybe_unused]] const int at_fork =
    pthread_atfork(nullptr, nullptr, [] { running = in_callback ? 1 : 0; });

}  // namespace

bool HoldsGil() { return Py_IsInitialized() && PyGILState_Check(); }

void WithoutGil(absl::FunctionRef<void()> task) {
  if (!HoldsGil()) return task();
  const py::gil_scoped_release released;
  task();
}

bool WhileInterpreterLives(absl::FunctionRef<void()> task) {
  int count = running;
  do {
    if (count == kEnded) return false;
  } while (!running.compare_exchange_weak(count, count + 1));
  const absl::Cleanup leave = [outer = std::exchange(in_callback, true)] {
    in_callback = outer;
    --running;
  };
  task();
  return true;
}

bool InCallback() { return in_callback; }

void EndInterpreter(absl::FunctionRef<void()> hurry) {
  WithoutGil([&] {
    Deadline hurry_at = Deadline::clock::now() + kHurryAfter;
    for (int idle = 0;
         !running.compare_exchange_strong(idle, kEnded) && idle != kEnded;
         idle = 0) {
      if (HasPassed(hurry_at)) {
        hurry();
        hurry_at = Never();
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
}

bool InterpreterHasEnded() { return running == kEnded; }

std::optional<std::string> FailureBeingHandled() {
  const py::gil_scoped_acquire gil;
  const py::tuple info = py::module_::import("sys").attr("exc_info")();
  const py::object error = info[1];
  const bool fails = py::isinstance(error, PyExc_SystemExit)
                         ? bool{py::bool_(error.attr("code"))}
                         : !error.is_none();
  if (!fails) return std::nullopt;
  return py::str("{!r:.1000}").format(error);
}

}  // namespace weft::python
