// Background threads that stay out of the application's way.

#ifndef WEFT_NET_THREAD_H_
#define WEFT_NET_THREAD_H_

#include <functional>
#include <thread>

#include "absl/status/statusor.h"

namespace weft::net {

// Runs `body` on a thread that blocks asynchronous signals, so that they reach
// the application's own threads. `name` has at most 15 characters.
absl::StatusOr<std::thread> StartThread(const char* name,
                                        std::function<void()> body);

}  // namespace weft::net

#endif  // WEFT_NET_THREAD_H_
