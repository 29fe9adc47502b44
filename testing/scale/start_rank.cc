// One rank of //testing/scale:start. It prints a line for each thing that it
// has done: a word, and a time in nanoseconds or a count.
//
// Usage: start_rank gloo|clusters|hosts|groups RANKS_ON_A_HOST

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/weft.h"

namespace weft {
namespace {

int64_t Now() {
  return std::chrono::system_clock::now().time_since_epoch() /
         std::chrono::nanoseconds(1);
}

void Print(std::string_view word, int64_t value) {
  std::puts(absl::StrCat(word, " ", value).c_str());
  std::fflush(stdout);
}

// How many connections have been dialed in this network namespace.
int64_t CountConnections() {
  std::ifstream table("/proc/self/net/snmp");
  std::string word;
  for (int seen = 0; seen < 2 && table >> word;) seen += word == "Tcp:" ? 1 : 0;
  int64_t count = 0;
  for (int column = 0; column < 5; ++column) table >> count;  // ActiveOpens.
  return count;
}

absl::Status Sum4KiB(ProcessGroup& group) {
  std::vector<int32_t> values(1024);
  std::iota(values.begin(), values.end(), group.rank());
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
  WEFT_RETURN_IF_ERROR(group.AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
  const int size = group.size();
  for (int i = 0; i < std::ssize(values); ++i) {
    if (values[i] != i * size + size * (size - 1) / 2) {
      return absl::DataLossError("the sum is wrong");
    }
  }
  return absl::OkStatus();
}

// A group takes from the first rank's call to the last rank's return. The world
// has made the same calls before, and a job connects on first use.
absl::Status MakeGroups(Job& job, int count) {
  ProcessGroup& world = job.world();
  std::vector<int> ranks(world.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<std::unique_ptr<ProcessGroup>> groups(count);
  std::vector<int64_t> times;
  WEFT_RETURN_IF_ERROR(Sum4KiB(world));
  WEFT_RETURN_IF_ERROR(world.Barrier().Wait());
  const int64_t connections = CountConnections();
  for (std::unique_ptr<ProcessGroup>& group : groups) {
    WEFT_RETURN_IF_ERROR(world.Barrier().Wait());
    times.push_back(-Now());
    WEFT_ASSIGN_OR_RETURN(group, job.NewGroup("new", ranks));
    times.push_back(Now());
  }
  for (const auto& group : groups) WEFT_RETURN_IF_ERROR(Sum4KiB(*group));
  const int64_t made = CountConnections() - connections;
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(times));
  WEFT_RETURN_IF_ERROR(world.AllReduce(tensor, tensor, ReduceOp::kMax).Wait());
  if (world.rank() != 0) return absl::OkStatus();
  for (size_t i = 0; i < times.size(); i += 2) {
    Print("group", times[i] + times[i + 1]);
  }
  Print("connections", made);
  return absl::OkStatus();
}

absl::Status OutliveRank(ProcessGroup& world, int victim) {
  WEFT_RETURN_IF_ERROR(Sum4KiB(world));
  Print("summed", Now());
  // Some may still be in this barrier when the victim, which has left it, dies.
  absl::Status status = world.Barrier().Wait();
  if (world.rank() == victim) {
    Print("killed", Now());
    kill(getpid(), SIGKILL);
  }
  if (status.ok()) status = Sum4KiB(world);
  if (!absl::StrContains(status.message(),
                         absl::StrCat("rank ", victim, " (")) ||
      !absl::StrContains(status.message(), "has died")) {
    return absl::InternalError(absl::StrCat("not named: ", status.ToString()));
  }
  Print("named", Now());
  return absl::OkStatus();
}

absl::Status Run(std::string_view kind, int per_host) {
  WEFT_ASSIGN_OR_RETURN(JobOptions options, JobOptions::FromEnvironment());
  options.host = absl::StrCat("node-", options.rank / per_host);
  if (kind == "gloo") options.backend = BackendKind::kGloo;
  if (kind == "clusters") options.cluster = options.host;
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::Create(std::move(options)));
  ProcessGroup& world = job->world();
  WEFT_RETURN_IF_ERROR(world.Barrier().Wait());
  Print("started", Now());
  if (kind == "groups") return MakeGroups(*job, 200);
  if (kind == "hosts") return OutliveRank(world, world.size() * 2 / 3);
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  int per_host = 0;
  if (argc != 3 || !absl::SimpleAtoi(argv[2], &per_host) || per_host < 1)
    return 2;
  const absl::Status status = weft::Run(argv[1], per_host);
  if (!status.ok()) std::fprintf(stderr, "%s\n", status.ToString().c_str());
  return status.ok() ? 0 : 1;
}
