// Runs a test's code on several threads, and waits for what others do.

#ifndef WEFT_TESTING_HARNESS_THREADS_H_
#define WEFT_TESTING_HARNESS_THREADS_H_

#include <functional>
#include <thread>

#include "absl/time/time.h"

namespace weft::testing {

// Calls `body` on `count` threads at once, with 0 to count - 1, and joins them.
void OnThreads(int count, const std::function<void(int)>& body);

// A thread that calls `body` once `delay` has passed.
[[nodiscard]] std::jthread After(absl::Duration delay,
                                 std::function<void()> body);

// Whether `condition` comes true before a deadline that only a hang would miss.
[[nodiscard]] bool Eventually(const std::function<bool()>& condition);

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_THREADS_H_
