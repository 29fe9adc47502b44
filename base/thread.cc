#include "weft/base/thread.h"

#include <pthread.h>

#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"

namespace weft {

sigset_t AsynchronousSignals() {
  sigset_t signals;
  sigfillset(&signals);
  for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS}) {
    sigdelset(&signals, fault);
  }
  return signals;
}

absl::StatusOr<std::jthread> StartThread(const char* name,
                                         absl::AnyInvocable<void()> body) {
  // A thread inherits its creator's mask.
  const sigset_t blocked = AsynchronousSignals();
  sigset_t before;
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  const absl::Cleanup restore = [&before] {
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  };
  try {
    return std::jthread([name, body = std::move(body)]() mutable {
      pthread_setname_np(pthread_self(), name);
      body();
    });
  } catch (const std::system_error& error) {
    // The system gives one code for both causes.
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot start thread ", name, ": ", error.what(),
        "; there is no memory for its stack (`ulimit -v`), or there are too "
        "many threads (`ulimit -u`)"));
  }
}

}  // namespace weft
