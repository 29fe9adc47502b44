#include "weft/python/native/waiting.h"

#include <pthread.h>
#include <semaphore.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <future>
#include <thread>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "pybind11/pybind11.h"
#include "weft/base/thread.h"
#include "weft/python/native/errors.h"
#include "weft/python/native/interpreter.h"

namespace weft::python {
namespace {

namespace py = pybind11;
using std::chrono::milliseconds;

// A healthy call ends within this, and leaves its group fit for a handler that
// saves a checkpoint.
constexpr milliseconds kGrace(250);
constexpr milliseconds kSlice(20);

enum class Handler : uint8_t {
  kNone,     // SIGINT is ignored, ends the process, or is not Python's.
  kDefault,  // It raises KeyboardInterrupt.
  kCustom,   // The program's own, which may or may not raise.
};

pthread_t main_thread;
void (*end_other_waits)() = nullptr;
std::atomic<Handler> handler = Handler::kNone;
// From a SIGINT until the main thread is known to have run its handler.
std::atomic<bool> signalled = false;

// Python runs a signal's handler on the main thread, once that is back in the
// interpreter. If it is in a wait instead, this class's thread ends the wait.
class Interrupter {
 public:
  Interrupter() { sem_init(&signals_, 0, 0); }

  // Safe in a signal handler.
  void Notify() { sem_post(&signals_); }

  // Says what ends the main thread's wait, until EndWait.
  void BeginWait(const absl::FunctionRef<void()>& end) {
    end_.store(&end, std::memory_order_release);
  }

  void EndWait() {
    end_ = nullptr;
    if (ending_) ending_.wait(true);  // Run may have read it just before.
  }

  void Run() {
    while (true) {
      if (sem_wait(&signals_) != 0 || handler != Handler::kDefault) continue;
      WhileInterpreterLives([] { Py_AddPendingCall(NoteHandled, nullptr); });
      std::this_thread::sleep_for(kGrace);
      if (!signalled) continue;
      ending_ = true;
      const absl::FunctionRef<void()>* const end = end_;
      end != nullptr ? (*end)() : end_other_waits();
      ending_ = false;
      ending_.notify_all();
    }
  }

 private:
  static int NoteHandled(void* /*unused*/) {
    signalled = false;
    return 0;
  }

  sem_t signals_;
  std::atomic<const absl::FunctionRef<void()>*> end_ = nullptr;
  std::atomic<bool> ending_ = false;
};

std::atomic<Interrupter*> interrupter = nullptr;  // Never freed.

void OnSigint(int signal) {
  signalled = true;
  PyErr_SetInterruptEx(signal);  // All that Python's own handler does.
  if (Interrupter* const current = interrupter) current->Notify();
}

void RunHandlers() {
  const py::gil_scoped_acquire gil;
  signalled = false;
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

// Puts OnSigint in the place of Python's C handler. signal.signal() puts that
// back, so while OnSigint is there, nothing has changed and the GIL is not
// needed to find out what a signal will do.
Handler Watch() {
  if (!pthread_equal(pthread_self(), main_thread)) return Handler::kNone;
  if (interrupter == nullptr) {
    auto* const fresh = new Interrupter;
    Check(StartThread("weft-interrupt", [fresh] { fresh->Run(); })).detach();
    interrupter = fresh;
  }
  struct sigaction action = {};
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler != OnSigint) {
    static void (*pythons)(int) = nullptr;
    if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
        (action.sa_flags & SA_SIGINFO) != 0 ||
        (pythons != nullptr && action.sa_handler != pythons)) {
      return handler = Handler::kNone;
    }
    const py::gil_scoped_acquire gil;
    const py::module_ signals = py::module_::import("signal");
    handler = signals.attr("getsignal")(SIGINT).is(
                  signals.attr("default_int_handler"))
                  ? Handler::kDefault
                  : Handler::kCustom;
    pythons = std::exchange(action.sa_handler, OnSigint);
    sigaction(SIGINT, &action, nullptr);
    signalled = true;  // One may have come just before.
  }
  if (signalled) RunHandlers();
  return handler;
}

std::future<void> Launch(absl::AnyInvocable<void()> task) {
  std::packaged_task<void()> packaged(std::move(task));
  std::future<void> done = packaged.get_future();
  Check(StartThread("weft-python", std::move(packaged))).detach();
  return done;
}

bool AwaitFor(const std::future<void>& done, milliseconds limit) {
  std::future_status status = {};
  WithoutGil([&] { status = done.wait_for(limit); });
  return status == std::future_status::ready;
}

void Await(const std::future<void>& done) {
  while (!AwaitFor(done, kSlice)) {
    if (pthread_equal(pthread_self(), main_thread)) RunHandlers();
  }
}

// Whether the program's own handler raises is known only by running it, so the
// main thread has to stay free.
void BlockElsewhere(absl::FunctionRef<void()> task,
                    absl::FunctionRef<void()> end) {
  std::future<void> done = Launch(task);
  try {
    Await(done);
  } catch (const py::error_already_set&) {
    if (!AwaitFor(done, kGrace)) WithoutGil(end);
    WithoutGil([&] { done.wait(); });
    throw;
  }
  done.get();
}

}  // namespace

void PrepareWaiting(void (*end_others)()) {
  end_other_waits = end_others;
  main_thread = py::module_::import("threading")
                    .attr("main_thread")()
                    .attr("ident")
                    .cast<pthread_t>();
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = pthread_self();
    interrupter = nullptr;
  });
}

void WatchForInterrupts() { Watch(); }

void Block(absl::FunctionRef<void()> task, absl::FunctionRef<void()> end) {
  const Handler current = Watch();
  if (current == Handler::kNone) return WithoutGil(task);
  if (current == Handler::kCustom) return BlockElsewhere(task, end);
  WithoutGil([&] {
    interrupter.load()->BeginWait(end);
    const absl::Cleanup leave = [] { interrupter.load()->EndWait(); };
    task();
  });
  if (signalled) RunHandlers();
}

void RunDetached(absl::AnyInvocable<void()> task) {
  std::future<void> done = Launch(std::move(task));
  Await(done);
  done.get();
}

}  // namespace weft::python
