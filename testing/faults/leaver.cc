// Usage: leaver local|static|fork STATUS GATE
// For tests from outside, with two ranks or more. Once all have passed a
// barrier, rank 0 leaves the job and exits with STATUS: with the job in a local
// variable, or in a static one, or after a child that it has forked has exited.
// The others wait for the file GATE, and then use the store.

#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "weft/weft.h"

namespace weft::testing {
namespace {

std::unique_ptr<Job> static_job;

// Returns the exit code.
absl::StatusOr<int> Run(std::string_view mode, int code, const char* gate) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Job> job, Job::FromEnvironment());
  WEFT_RETURN_IF_ERROR(job->world().Barrier().Wait());
  // Were the store to go sooner, it would fail a slower rank's barrier.
  const int last = job->world().size() - 1;
  if (job->world().rank() != 0) {
    const int64_t passed = job->store().Add("passed", 1).value_or(0);
    if (passed == last) job->store().Set("all passed", "").IgnoreError();
    while (access(gate, F_OK) != 0) usleep(10000);
    WEFT_RETURN_IF_ERROR(job->store().Set("key", "value"));
    return 0;
  }
  WEFT_RETURN_IF_ERROR(job->store().Get("all passed", absl::Hours(1)).status());
  if (mode == "static") static_job = std::move(job);
  job.reset();
  if (mode == "fork") {
    const pid_t child = fork();
    if (child == 0) {
      Job::WaitForStores();
      return 0;
    }
    waitpid(child, nullptr, 0);
  }
  absl::PrintF("exiting\n");
  return code;
}

}  // namespace
}  // namespace weft::testing

int main(int argc, char** argv) {
  int code = 0;
  if (argc != 4 || !absl::SimpleAtoi(argv[2], &code)) return 2;
  const absl::StatusOr<int> result = weft::testing::Run(argv[1], code, argv[3]);
  if (!result.ok()) absl::FPrintF(stderr, "%s\n", result.status().message());
  return result.value_or(1);
}
