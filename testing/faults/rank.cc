// Usage: rank TIMEOUT [IDLER]
// For tests from outside: sums until that fails. Rank IDLER never makes the
// call, and the others then shrink without it, and end.

#include <unistd.h>

#include <cstdio>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "weft/base/parse.h"
#include "weft/weft.h"

namespace weft::testing {
namespace {

absl::Status Run(absl::Duration timeout, int idler) {
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::FromEnvironment());
  ProcessGroup& world = job->world();
  std::vector<float> values(1 << 18);
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
  // This makes the connections, so that a fault strikes a job that has them.
  WEFT_RETURN_IF_ERROR(world.AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
  WEFT_RETURN_IF_ERROR(world.Barrier().Wait());
  absl::PrintF("running as pid %d\n", getpid());
  std::fflush(stdout);
  while (world.rank() == idler) pause();

  while (true) {
    absl::Status status =
        world.AllReduce(tensor, tensor, ReduceOp::kSum, {.timeout = timeout})
            .Wait();
    if (!status.ok())
      return idler < 0 ? status : job->Shrink(world, timeout).status();
    usleep(1000);
  }
}

}  // namespace
}  // namespace weft::testing

int main(int argc, char** argv) {
  int idler = -1;
  const auto timeout = weft::ParseTimeout(argc > 1 ? argv[1] : "");
  if (!timeout.ok() || (argc > 2 && !absl::SimpleAtoi(argv[2], &idler)))
    return 2;
  const absl::Status status = weft::testing::Run(*timeout, idler);
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 1;
}
