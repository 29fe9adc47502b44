// Copies between a GPU and the host. Each is timed in turns with a plain
// copy by the driver of pinned memory, and "of_pinned" is the ratio of their
// speeds. From 64 MiB, staged copies aim for 0.9.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "benchmark/benchmark.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/cuda/driver.h"
#include "weft/tensor/cuda/testing.h"
#include "weft/tensor/test_bytes.h"

namespace weft::cuda {
namespace {

enum class Method { kPinned, kStaged, kStagedOnStream, kCudaPageable };

absl::Status PlainCopy(const void* from, void* to, size_t bytes) {
  WEFT_RETURN_IF_ERROR(CheckDriver(
      "cuMemcpyAsync", LoadDriver()->MemcpyAsync(to, from, bytes, nullptr)));
  return CheckDriver("cuStreamSynchronize",
                     LoadDriver()->StreamSynchronize(nullptr));
}

absl::StatusOr<double> Seconds(absl::FunctionRef<absl::Status()> body) {
  const auto start = std::chrono::steady_clock::now();
  WEFT_RETURN_IF_ERROR(body());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start)
      .count();
}

absl::Status Compare(benchmark::State& state, Device& gpu, Method method,
                     bool to_gpu) {
  const auto bytes = static_cast<size_t>(state.range(0));
  const std::string content = testing::RandomBytes(bytes, 1);
  WEFT_ASSIGN_OR_RETURN(const auto stream, gpu.NewStream());
  WEFT_ASSIGN_OR_RETURN(const auto remote, gpu.Allocate(bytes));
  WEFT_ASSIGN_OR_RETURN(const auto pinned, gpu.AllocatePinned(bytes));
  WEFT_ASSIGN_OR_RETURN(const auto local, method == Method::kPinned
                                              ? gpu.AllocatePinned(bytes)
                                              : Device::Host().Allocate(bytes));
  void* const from = to_gpu ? local.get() : remote.get();
  void* const to = to_gpu ? remote.get() : local.get();
  const auto measured = [&] {
    if (method == Method::kCudaPageable) return PlainCopy(from, to, bytes);
    if (method != Method::kStagedOnStream) return gpu.Copy(from, to, bytes);
    WEFT_RETURN_IF_ERROR(stream->Copy(from, to, bytes));
    return stream->Synchronize(absl::Minutes(1));
  };
  const auto baseline = [&] {
    return to_gpu ? PlainCopy(pinned.get(), to, bytes)
                  : PlainCopy(from, pinned.get(), bytes);
  };

  // A first copy, which is checked, also warms everything up.
  std::memset(pinned.get(), 0, bytes);
  WEFT_RETURN_IF_ERROR(PlainCopy(pinned.get(), to, bytes));
  WEFT_RETURN_IF_ERROR(PlainCopy(content.data(), from, bytes));
  WEFT_RETURN_IF_ERROR(measured());
  WEFT_RETURN_IF_ERROR(PlainCopy(to, pinned.get(), bytes));
  if (std::memcmp(pinned.get(), content.data(), bytes) != 0) {
    return absl::DataLossError("the copy differs");
  }

  double total = 0;
  double baseline_total = 0;
  for (auto _ : state) {
    WEFT_ASSIGN_OR_RETURN(const double baseline_seconds, Seconds(baseline));
    WEFT_ASSIGN_OR_RETURN(const double seconds, Seconds(measured));
    state.SetIterationTime(seconds);
    total += seconds;
    baseline_total += baseline_seconds;
  }
  const double gigabytes = 1e-9 * state.iterations() * bytes;
  state.counters["GB/s"] = gigabytes / total;
  state.counters["pinned_GB/s"] = gigabytes / baseline_total;
  state.counters["of_pinned"] = baseline_total / total;
  return absl::OkStatus();
}

void Measure(benchmark::State& state, Method method, bool to_gpu) {
  Device* const gpu = testing::GpuOrSkip(state);
  if (gpu == nullptr) return;
  const absl::Status status =
      gpu->RunAsCurrent([&] { return Compare(state, *gpu, method, to_gpu); });
  if (!status.ok()) state.SkipWithError(status.ToString());
}

void ToGpu(benchmark::State& state, Method method) {
  Measure(state, method, /*to_gpu=*/true);
}
void ToHost(benchmark::State& state, Method method) {
  Measure(state, method, /*to_gpu=*/false);
}

void EverySize(benchmark::Benchmark* cases) {
  cases->ArgName("bytes")->UseManualTime()->Unit(benchmark::kMicrosecond);
  for (const int64_t bytes : {4 << 10, 1 << 20, 64 << 20, 256 << 20}) {
    cases->Arg(bytes);
  }
}

BENCHMARK_CAPTURE(ToGpu, pinned, Method::kPinned)->Apply(EverySize);
BENCHMARK_CAPTURE(ToGpu, staged, Method::kStaged)->Apply(EverySize);
BENCHMARK_CAPTURE(ToGpu, staged_on_stream, Method::kStagedOnStream)
    ->Apply(EverySize);
BENCHMARK_CAPTURE(ToGpu, cuda_pageable, Method::kCudaPageable)
    ->Apply(EverySize);
BENCHMARK_CAPTURE(ToHost, pinned, Method::kPinned)->Apply(EverySize);
BENCHMARK_CAPTURE(ToHost, staged, Method::kStaged)->Apply(EverySize);
BENCHMARK_CAPTURE(ToHost, staged_on_stream, Method::kStagedOnStream)
    ->Apply(EverySize);
BENCHMARK_CAPTURE(ToHost, cuda_pageable, Method::kCudaPageable)
    ->Apply(EverySize);

// The host's time to order one stream after another.
void RecordAndWaitFor(benchmark::State& state) {
  Device* const gpu = testing::GpuOrSkip(state);
  if (gpu == nullptr) return;
  const absl::Status status = [&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(const auto earlier, gpu->NewStream());
    WEFT_ASSIGN_OR_RETURN(const auto later, gpu->NewStream());
    for (auto _ : state) {
      WEFT_ASSIGN_OR_RETURN(const auto event, earlier->Record());
      WEFT_RETURN_IF_ERROR(later->WaitFor(*event));
    }
    return later->Synchronize(absl::Minutes(1));
  }();
  if (!status.ok()) state.SkipWithError(status.ToString());
}
BENCHMARK(RecordAndWaitFor);

// A stream's time for the kernel that follows each collective, when all is
// well.
void PoisonUnless(benchmark::State& state) {
  Device* const gpu = testing::GpuOrSkip(state);
  if (gpu == nullptr) return;
  const absl::Status status = [&]() -> absl::Status {
    constexpr int kBatch = 256;
    const uint64_t expected = 7;
    WEFT_ASSIGN_OR_RETURN(const auto stream, gpu->NewStream());
    WEFT_ASSIGN_OR_RETURN(const auto memory, gpu->Allocate(16));
    auto* const word = static_cast<uint64_t*>(memory.get());
    WEFT_RETURN_IF_ERROR(gpu->Copy(&expected, word, sizeof(expected)));
    while (state.KeepRunningBatch(kBatch)) {
      for (int i = 0; i < kBatch; ++i) {
        WEFT_RETURN_IF_ERROR(stream->PoisonUnless(
            word, expected, {{reinterpret_cast<std::byte*>(word + 1), 8}}));
      }
      WEFT_RETURN_IF_ERROR(stream->Synchronize(absl::Minutes(1)));
    }
    return absl::OkStatus();
  }();
  if (!status.ok()) state.SkipWithError(status.ToString());
}
BENCHMARK(PoisonUnless)->UseRealTime();

}  // namespace
}  // namespace weft::cuda
