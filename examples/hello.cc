// Adds up the ranks' numbers. Try: weft_run -n 4 -- bazel-bin/examples/hello

#include <iostream>

#include "weft/weft.h"

absl::Status Hello() {
  WEFT_ASSIGN_OR_RETURN(auto job, weft::Job::FromEnvironment());
  weft::ProcessGroup& world = job->world();
  int sum = world.rank();
  const weft::Tensor tensor = weft::Tensor::Borrow(absl::MakeSpan(&sum, 1));
  WEFT_RETURN_IF_ERROR(
      world.AllReduce(tensor, tensor, weft::ReduceOp::kSum).Wait());
  std::cout << "rank " << world.rank() << ": the ranks add up to " << sum
            << '\n';
  return absl::OkStatus();
}

int main() {
  const absl::Status status = Hello();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
