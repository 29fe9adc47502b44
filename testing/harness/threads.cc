#include "weft/testing/harness/threads.h"

#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "weft/base/deadline.h"

namespace weft::testing {

void OnThreads(int count, const std::function<void(int)>& body) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread(std::cref(body), i);
}

std::jthread After(absl::Duration delay, std::function<void()> body) {
  return std::jthread([delay, body = std::move(body)] {
    absl::SleepFor(delay);
    body();
  });
}

bool Eventually(const std::function<bool()>& condition) {
  const Deadline deadline = DeadlineAfter(absl::Minutes(2));
  while (!condition()) {
    if (HasPassed(deadline)) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

}  // namespace weft::testing
