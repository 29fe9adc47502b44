// The host's work for one rank's plan, without its collectives: top-8 of 256
// experts, on ranks in two clusters.

#include <cstdint>
#include <random>
#include <vector>

#include "benchmark/benchmark.h"
#include "weft/moe/plan/routes.h"

namespace weft::moe {
namespace {

void BM_Plan(benchmark::State& state) {
  const int ranks = static_cast<int>(state.range(1));
  ExpertLayout layout = {0, {}, 256, 8};
  for (int rank = 0; rank < ranks; ++rank) {
    layout.clusters.push_back(2 * rank / ranks);
  }
  std::mt19937 random(1);
  std::vector<int32_t> ids(state.range(0) * layout.top_k);
  Manifest heard = {std::vector<int64_t>(ranks), {}};
  for (layout.rank = ranks - 1;; --layout.rank) {
    for (int32_t& id : ids) id = static_cast<int32_t>(random() % 256);
    if (layout.rank == 0) break;
    const Manifest told = Announce(layout, ids);
    heard.tokens[layout.rank] = told.tokens[0];
    heard.ids.insert(heard.ids.begin(), told.ids.begin(),
                     told.ids.begin() + told.tokens[0] * layout.top_k);
  }
  while (state.KeepRunning()) {
    benchmark::DoNotOptimize(Announce(layout, ids));
    if (!FindRoutes(layout, ids, heard, 1).ok()) {
      state.SkipWithError("no routes");
    }
  }
}
BENCHMARK(BM_Plan)
    ->ArgNames({"tokens", "ranks"})
    ->ArgsProduct({{128, 4096}, {2, 16}})
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace weft::moe
