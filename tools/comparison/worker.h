// One rank of a contender: a program that a Team starts and gives requests to.
//
//   int main() {
//     return RunWorker([](const Place& place) -> absl::Status {
//       ...join the other ranks...
//       return Serve([&](std::string_view request, int64_t calls) {
//         ...poison the output...
//         auto sample = Time(calls, barrier, [&] { return OneCall(); });
//         ...check the output...
//         return sample;
//       });
//     });
//   }

#ifndef WEFT_TOOLS_COMPARISON_WORKER_H_
#define WEFT_TOOLS_COMPARISON_WORKER_H_

#include <cstdint>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/tools/bench/timing.h"
#include "weft/tools/comparison/protocol.h"

namespace weft::comparison {

using bench::Time;

struct Place {
  int rank = 0;
  int size = 1;
};

// Pins this process, so that all of its threads are, and calls `body`. Prints
// any error, and returns the exit code.
int RunWorker(absl::FunctionRef<absl::Status(const Place&)> body);

using Answer = absl::FunctionRef<absl::StatusOr<Sample>(
    std::string_view request, int64_t calls)>;

// Answers requests until the team is dismissed. Every rank gets the same ones.
// An answer that is an error is printed, and ends the process.
absl::Status Serve(Answer answer);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_WORKER_H_
