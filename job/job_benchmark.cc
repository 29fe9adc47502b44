// How soon the last survivor's call returns after a rank is killed.

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <thread>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "benchmark/benchmark.h"
#include "weft/base/deadline.h"
#include "weft/testing/harness/launch.h"

namespace weft::testing {
namespace {

void NamingAKilledRank(benchmark::State& state, const Layout& layout) {
  // When rank 1 died, and when each other rank knew. The forks share it.
  using Times = std::array<Deadline, 4>;
  auto& times =
      *static_cast<Times*>(mmap(nullptr, sizeof(Times), PROT_READ | PROT_WRITE,
                                MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  double slowest = 0;
  for ([[maybe_unused]] auto _ : state) {
    times.fill({});
    RunJob(layout, [&](Job& job) {
      const int rank = job.world().rank();
      const std::jthread killer([&] {
        if (rank != 1) return;
        absl::SleepFor(absl::Milliseconds(60));
        times[1] = Deadline::clock::now();
        Die();
      });
      std::vector<float> values(4 << 20);
      const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
      absl::Status status;
      while (status.ok())
        status = job.world().AllReduce(tensor, tensor, ReduceOp::kSum).Wait();
      if (absl::StrContains(status.message(), "rank 1 ("))
        times[rank] = Deadline::clock::now();
    });
    if (std::ranges::min(times) < times[1])
      state.SkipWithError("a rank did not name it");
    const std::chrono::duration<double> delay =
        std::ranges::max(times) - times[1];
    state.SetIterationTime(delay.count());
    slowest = std::max(slowest, delay.count());
  }
  state.counters["slowest_ms"] = 1e3 * slowest;
  munmap(&times, sizeof(Times));
}

void Configure(benchmark::Benchmark* benchmark) {
  benchmark->UseManualTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK_CAPTURE(NamingAKilledRank, shm, Layout{"", AsProcesses, "aaaa"})
    ->Apply(Configure);
BENCHMARK_CAPTURE(NamingAKilledRank, gloo, Layout{"", AsProcesses, "abcd"})
    ->Apply(Configure);
BENCHMARK_CAPTURE(NamingAKilledRank, heter, Layout{"", AsProcesses, "aabb"})
    ->Apply(Configure);
BENCHMARK_CAPTURE(NamingAKilledRank, relay,
                  Layout{"", AsProcesses, "aabb", "", {}, true})
    ->Apply(Configure);

}  // namespace
}  // namespace weft::testing
