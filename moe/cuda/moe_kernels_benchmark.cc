// Permute and unpermute on a GPU, against its own copy of the experts' buffer:
// hidden 7168 (and 7167, for the narrow path), top-8 of 256 experts, bfloat16.
// Rates count the bytes that must be read and written. "of_copy" is the
// kernel's rate over the copy's, timed in turns with it.

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "benchmark/benchmark.h"
#include "weft/base/status_macros.h"
#include "weft/moe/cuda/kernels.h"
#include "weft/moe/plan/routes.h"
#include "weft/tensor/copy.h"
#include "weft/tensor/cuda/status.h"
#include "weft/tensor/cuda/testing.h"
#include "weft/tensor/float16.h"
#include "weft/tensor/tensor.h"

namespace weft::moe {
namespace {

constexpr int64_t kExperts = 256;
constexpr int64_t kTopK = 8;
constexpr int kCalls = 20;  // Between two events.

using Timer = std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)>;

absl::StatusOr<Timer> Mark(Stream& stream) {
  cudaEvent_t event = nullptr;
  WEFT_RETURN_IF_ERROR(cuda::Check(cudaEventCreate(&event), "making an event"));
  Timer timer(event, cudaEventDestroy);
  WEFT_RETURN_IF_ERROR(cuda::Check(
      cudaEventRecord(event, static_cast<cudaStream_t>(stream.native_handle())),
      "recording an event"));
  return timer;
}

// Seconds a call, on the GPU's clock. The first call is not timed.
absl::StatusOr<double> Time(Stream& stream,
                            absl::FunctionRef<absl::Status()> call) {
  WEFT_RETURN_IF_ERROR(call());
  WEFT_ASSIGN_OR_RETURN(const Timer start, Mark(stream));
  for (int i = 0; i < kCalls; ++i) WEFT_RETURN_IF_ERROR(call());
  WEFT_ASSIGN_OR_RETURN(const Timer end, Mark(stream));
  WEFT_RETURN_IF_ERROR(
      cuda::Check(cudaEventSynchronize(end.get()), "running the kernels"));
  float milliseconds = 0;
  WEFT_RETURN_IF_ERROR(
      cuda::Check(cudaEventElapsedTime(&milliseconds, start.get(), end.get()),
                  "reading the time"));
  return milliseconds * 1e-3 / kCalls;
}

template <typename T>
absl::StatusOr<Tensor> Upload(const std::vector<T>& values, Device& gpu) {
  WEFT_ASSIGN_OR_RETURN(Tensor tensor,
                        Tensor::Empty(DTypeOf<T>(), {std::ssize(values)}, gpu));
  WEFT_RETURN_IF_ERROR(Copy(Tensor::Borrow(absl::MakeSpan(values)), tensor));
  return tensor;
}

// Where one rank would put random tokens.
absl::StatusOr<Tensor> RandomTargets(int64_t tokens, Device& gpu) {
  std::mt19937 random(1);
  std::vector<int32_t> experts(kExperts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<int32_t> ids;
  for (int64_t token = 0; token < tokens; ++token) {
    std::shuffle(experts.begin(), experts.end(), random);
    ids.insert(ids.end(), experts.begin(), experts.begin() + kTopK);
  }
  WEFT_ASSIGN_OR_RETURN(
      const Routes routes,
      FindRoutes({0, {0}, kExperts, kTopK}, ids, {{0}, {}}, /*pad_to=*/1));
  return Upload(routes.stages[0].targets, gpu);
}

absl::Status Measure(benchmark::State& state, Device& gpu, bool permutes) {
  const int64_t tokens = state.range(0);
  const int64_t width = state.range(1);
  std::vector<BFloat16> values(tokens * width);
  std::mt19937 random(2);
  for (BFloat16& value : values) value = BFloat16(random() % 256 / 64.0f);
  WEFT_ASSIGN_OR_RETURN(const Tensor rows, Upload(values, gpu));
  WEFT_ASSIGN_OR_RETURN(const Tensor targets, RandomTargets(tokens, gpu));
  WEFT_ASSIGN_OR_RETURN(
      const Tensor weights,
      Upload(std::vector<float>(tokens * kTopK, 1.0f / kTopK), gpu));
  WEFT_ASSIGN_OR_RETURN(
      const Tensor experts,
      Tensor::Empty(DType::kBFloat16, {tokens * kTopK, width}, gpu));
  WEFT_ASSIGN_OR_RETURN(const Tensor twin,
                        Tensor::Empty(DType::kBFloat16, experts.shape(), gpu));
  WEFT_ASSIGN_OR_RETURN(const Tensor sums,
                        Tensor::Empty(DType::kBFloat16, rows.shape(), gpu));
  WEFT_ASSIGN_OR_RETURN(const auto stream, gpu.NewStream());

  const IndexMap map = {static_cast<const int32_t*>(targets.data()), tokens,
                        kTopK};
  const auto permute = [&] {
    return CudaKernels().Permute({map, 2 * width, rows.data(), experts.data()},
                                 *stream);
  };
  const auto unpermute = [&] {
    return CudaKernels().Unpermute({.map = map,
                                    .width = width,
                                    .dtype = DType::kBFloat16,
                                    .experts = experts.data(),
                                    .weights = weights.data(),
                                    .out = sums.data()},
                                   *stream);
  };
  WEFT_RETURN_IF_ERROR(permute());
  double kernel_seconds = 0;
  double copy_seconds = 0;
  while (state.KeepRunning()) {
    WEFT_ASSIGN_OR_RETURN(const double copy, Time(*stream, [&] {
                            return Copy(experts, twin, *stream);
                          }));
    WEFT_ASSIGN_OR_RETURN(const double kernel, permutes
                                                   ? Time(*stream, permute)
                                                   : Time(*stream, unpermute));
    state.SetIterationTime(kernel);
    kernel_seconds += kernel;
    copy_seconds += copy;
  }
  const auto moved = static_cast<int64_t>(rows.nbytes() + experts.nbytes());
  state.SetBytesProcessed(state.iterations() * moved);
  state.counters["of_copy"] = (static_cast<double>(moved) / kernel_seconds) /
                              (2.0 * experts.nbytes() / copy_seconds);

  // Eight eighths of each token are the token, exactly.
  WEFT_RETURN_IF_ERROR(unpermute());
  WEFT_RETURN_IF_ERROR(stream->Synchronize(absl::Minutes(1)));
  std::vector<BFloat16> back(values.size());
  WEFT_RETURN_IF_ERROR(Copy(sums, Tensor::Borrow(absl::MakeSpan(back))));
  return std::ranges::equal(back, values, {}, &BFloat16::bits, &BFloat16::bits)
             ? absl::OkStatus()
             : absl::DataLossError("the round trip changed the tokens");
}

void BM_Kernel(benchmark::State& state, bool permutes) {
  Device* const gpu = testing::GpuOrSkip(state);
  if (gpu == nullptr) return;
  const absl::Status status =
      gpu->RunAsCurrent([&] { return Measure(state, *gpu, permutes); });
  if (!status.ok()) state.SkipWithError(status.ToString());
}

// An iteration is 42 calls, so the library must not choose how many there are.
#define WEFT_KERNEL_BENCHMARK(name, permutes)    \
  BENCHMARK_CAPTURE(BM_Kernel, name, permutes)   \
      ->ArgNames({"tokens", "hidden"})           \
      ->ArgsProduct({{128, 4096}, {7168, 7167}}) \
      ->UseManualTime()                          \
      ->Iterations(10)                           \
      ->Unit(benchmark::kMicrosecond)

WEFT_KERNEL_BENCHMARK(permute, true);
WEFT_KERNEL_BENCHMARK(unpermute, false);

}  // namespace
}  // namespace weft::moe
