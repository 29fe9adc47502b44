// The cost of a store's requests. The server is a thread of this process, and
// is reached over loopback.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "benchmark/benchmark.h"
#include "weft/base/status_macros.h"
#include "weft/store/memory_store.h"
#include "weft/store/tcp_store.h"
#include "weft/store/tcp_store_server.h"

namespace weft {
namespace {

constexpr absl::Duration kTimeout = absl::Minutes(1);

// Times `request`, and stops at its first error.
template <typename Request>
absl::Status Measure(benchmark::State& state, Request request) {
  for (auto _ : state) WEFT_RETURN_IF_ERROR(request());
  state.SetItemsProcessed(state.iterations());
  return absl::OkStatus();
}

// The argument is the value's size.
absl::Status Get(benchmark::State& state, Store& store) {
  WEFT_RETURN_IF_ERROR(store.Set("key", std::string(state.range(0), 'v')));
  return Measure(state, [&] { return store.Get("key", kTimeout).status(); });
}

absl::Status Add(benchmark::State& state, Store& store) {
  return Measure(state, [&] { return store.Add("key", 1).status(); });
}

// The argument is the number of keys.
absl::Status MultiGet(benchmark::State& state, Store& store) {
  std::vector<std::string> keys;
  for (int64_t i = 0; i < state.range(0); ++i) {
    keys.push_back(absl::StrCat("rank/", i));
    WEFT_RETURN_IF_ERROR(store.Set(keys.back(), std::string(64, 'v')));
  }
  return Measure(state,
                 [&] { return store.MultiGet(keys, kTimeout).status(); });
}

// The argument is the number of watches on other keys. Beyond the first, which
// starts the watchers' thread, they should cost nothing.
absl::Status SetAmongWatches(benchmark::State& state, Store& store) {
  std::vector<std::unique_ptr<Subscription>> watches;
  for (int64_t i = 0; i < state.range(0); ++i) {
    WEFT_ASSIGN_OR_RETURN(watches.emplace_back(),
                          store.Watch(absl::StrCat("group/", i, "/"), {}));
  }
  return Measure(state, [&] { return store.Set("group/other/key", "value"); });
}

using Case = absl::Status (*)(benchmark::State&, Store&);

void Memory(benchmark::State& state, Case run) {
  MemoryStore store;
  const absl::Status status = run(state, store);
  if (!status.ok()) state.SkipWithError(status.ToString());
}

void Tcp(benchmark::State& state, Case run) {
  const absl::Status status = [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const auto server, TcpStoreServer::Start({}));
    WEFT_ASSIGN_OR_RETURN(const auto store,
                          TcpStore::Connect({.endpoint = server->endpoint()}));
    return run(state, *store);
  }();
  if (!status.ok()) state.SkipWithError(status.ToString());
}

BENCHMARK_CAPTURE(Tcp, Get, Get)->Arg(16)->Arg(1 << 20)->UseRealTime();
BENCHMARK_CAPTURE(Tcp, Add, Add)->UseRealTime();
BENCHMARK_CAPTURE(Tcp, MultiGet, MultiGet)->Arg(1024)->UseRealTime();
BENCHMARK_CAPTURE(Tcp, SetAmongWatches, SetAmongWatches)
    ->Arg(0)
    ->Arg(1)
    ->Arg(4096)
    ->UseRealTime();
BENCHMARK_CAPTURE(Memory, Get, Get)->Arg(16)->UseRealTime();
BENCHMARK_CAPTURE(Memory, SetAmongWatches, SetAmongWatches)
    ->Arg(1)
    ->Arg(4096)
    ->UseRealTime();

}  // namespace
}  // namespace weft
