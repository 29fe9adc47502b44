// How soon a new group of 16 processes is ready, after its last rank has asked.

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/time/clock.h"
#include "benchmark/benchmark.h"
#include "weft/base/deadline.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/process.h"

namespace weft::testing {
namespace {

constexpr int kRanks = 16;

// The forks share it.
struct Times {
  std::array<Deadline, kRanks> asked;
  std::array<Deadline, kRanks> ready;
};

void NewGroup(benchmark::State& state, BackendKind backend) {
  const std::shared_ptr<Times> shared = MakeShared<Times>();
  Times& times = *shared;
  std::array<int, kRanks> ranks;
  std::iota(ranks.begin(), ranks.end(), 0);
  for ([[maybe_unused]] auto _ : state) {
    times = {};
    RunJob({"", AsProcesses, std::string(kRanks, 'a'), "", {backend}},
           [&](Job& job) {
             const int rank = job.world().rank();
             if (!job.world().Barrier().Wait().ok()) return;
             if (rank == kRanks - 1) absl::SleepFor(absl::Milliseconds(50));
             times.asked[rank] = Deadline::clock::now();
             const auto group = job.NewGroup("new", ranks);
             if (group.ok()) times.ready[rank] = Deadline::clock::now();
             job.world()
                 .Barrier()
                 .Wait()
                 .IgnoreError();  // Leaving would take the cores.
           });
    if (std::ranges::min(times.ready) == Deadline()) {
      state.SkipWithError("a rank did not get its group");
      break;
    }
    const std::chrono::duration<double> delay =
        std::ranges::max(times.ready) - std::ranges::max(times.asked);
    state.SetIterationTime(delay.count());
  }
}

void Configure(benchmark::Benchmark* benchmark) {
  benchmark->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(NewGroup, shm, BackendKind::kShm)->Apply(Configure);
BENCHMARK_CAPTURE(NewGroup, gloo, BackendKind::kGloo)->Apply(Configure);

}  // namespace
}  // namespace weft::testing
