// Threads for a library that lives in someone else's process: failing to start
// one is a Status, and they take none of the program's signals.

#ifndef WEFT_BASE_THREAD_H_
#define WEFT_BASE_THREAD_H_

#include <csignal>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"

namespace weft {

// `name` is what debuggers show: a literal of at most 15 characters.
absl::StatusOr<std::jthread> StartThread(const char* name,
                                         absl::AnyInvocable<void()> body);

// What such a thread blocks: all but faults, which would otherwise bypass the
// program's crash handler.
sigset_t AsynchronousSignals();

}  // namespace weft

#endif  // WEFT_BASE_THREAD_H_
