// Tensor copies on the host, beside the memcpy that bounds them.

#include <cstring>
#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "benchmark/benchmark.h"
#include "weft/tensor/copy.h"

namespace weft {
namespace {

// Times `copy` between two tensors of range(0) bytes.
template <typename Function>
void Measure(benchmark::State& state, Function copy) {
  const Tensor from = Tensor::Empty(DType::kUint8, {state.range(0)}).value();
  const Tensor to = Tensor::Empty(DType::kUint8, {state.range(0)}).value();
  std::memset(from.data(), 1, from.nbytes());
  std::memset(to.data(), 2, to.nbytes());
  for (auto _ : state) {
    if (const absl::Status status = copy(from, to); !status.ok()) {
      return state.SkipWithError(status.ToString());
    }
    benchmark::ClobberMemory();
  }
  if (std::memcmp(from.data(), to.data(), to.nbytes()) != 0) {
    return state.SkipWithError("the copy differs");
  }
  state.SetBytesProcessed(state.iterations() * state.range(0));
}

void BM_Memcpy(benchmark::State& state) {
  Measure(state, [](const Tensor& from, const Tensor& to) {
    std::memcpy(to.data(), from.data(), from.nbytes());
    return absl::OkStatus();
  });
}

void BM_Copy(benchmark::State& state) {
  Measure(state,
          [](const Tensor& from, const Tensor& to) { return Copy(from, to); });
}

void BM_CopyOnStream(benchmark::State& state) {
  const std::unique_ptr<Stream> stream = Device::Host().NewStream().value();
  Measure(state, [&](const Tensor& from, const Tensor& to) {
    const absl::Status queued = Copy(from, to, *stream);
    return queued.ok() ? stream->Synchronize(absl::Minutes(1)) : queued;
  });
}

void EverySize(benchmark::Benchmark* cases) {
  cases->ArgName("bytes")->Arg(16)->Arg(8 << 10)->Arg(2 << 20)->Arg(128 << 20);
}

BENCHMARK(BM_Memcpy)->Apply(EverySize);
BENCHMARK(BM_Copy)->Apply(EverySize);
BENCHMARK(BM_CopyOnStream)->Apply(EverySize);

}  // namespace
}  // namespace weft
