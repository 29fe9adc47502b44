// The reduction kernels, beside the plain vectorised add that bounds them.
// bytes_per_second counts each input and the output once.

// clang-format off
#include "weft/tensor/reduce/reduce_targets.h"
#include "hwy/targets.h"
// clang-format on

#include <algorithm>
#include <cstring>
#include <vector>

#include "benchmark/benchmark.h"
#include "weft/tensor/reduce.h"
#include "weft/tensor/reduce/reference.h"
#include "weft/tensor/tensor.h"

namespace weft {
namespace {

// The compiler vectorises this for the same instruction sets as the kernels.
#if defined(__x86_64__)
__attribute__((target_clones("default", "avx2", "avx512f")))
#endif
void PlainAdd(const float* __restrict a, const float* __restrict b,
              float* __restrict out, size_t count) {
  for (size_t i = 0; i < count; ++i) out[i] = a[i] + b[i];
}

// range(1) inputs and an output, of range(0) bytes each.
class Buffers {
 public:
  Buffers(const benchmark::State& state, DType dtype)
      : bytes_(state.range(0)),
        count_(bytes_ / SizeOf(dtype)),
        memory_(Tensor::Empty(DType::kUint8,
                              {state.range(1) + 1, kGap + state.range(0)})
                    .value()) {
    const std::vector<std::byte> pattern = Pattern(dtype);
    auto* next = static_cast<std::byte*>(memory_.data());
    for (int64_t i = 0; i < state.range(1); ++i, next += kGap + bytes_) {
      for (size_t at = 0; at < bytes_; at += pattern.size()) {
        std::memcpy(next + at, pattern.data(),
                    std::min(pattern.size(), bytes_ - at));
      }
      inputs_.push_back(next);
    }
    out_ = std::memset(next, 0, bytes_);
  }

  const std::vector<const void*>& inputs() const { return inputs_; }
  void* out() const { return out_; }
  size_t count() const { return count_; }

  // Reports the rate, or an error if the output is wrong.
  void Finish(benchmark::State& state, const Reduction& reduction) const {
    const std::vector<std::byte> pattern = Pattern(reduction.from);
    const std::vector<std::byte> expected = testing::ReferenceReduce(
        reduction, std::vector(inputs_.size(), pattern));
    for (size_t at = 0; at < bytes_; at += expected.size()) {
      if (std::memcmp(static_cast<std::byte*>(out_) + at, expected.data(),
                      std::min(expected.size(), bytes_ - at)) != 0) {
        return state.SkipWithError("the result is wrong");
      }
    }
    state.SetBytesProcessed(state.iterations() * state.range(0) *
                            (state.range(1) + 1));
  }

 private:
  // Between buffers, so that they do not all compete for the same cache sets.
  static constexpr int64_t kGap = 320;

  // Floats from 1 to 2 in magnitude: some processors are slow on subnormals.
  static std::vector<std::byte> Pattern(DType dtype) {
    std::vector<std::byte> pattern = testing::RandomElements(dtype, 1024, 1);
    if (!IsFloating(dtype) || IsFloat8(dtype)) return pattern;
    for (size_t top = SizeOf(dtype) - 1; top < pattern.size();
         top += SizeOf(dtype)) {
      pattern[top] = (pattern[top] & std::byte{0x80}) | std::byte{0x3F};
      pattern[top - 1] |= std::byte{0xF0};
    }
    return pattern;
  }

  size_t bytes_;
  size_t count_;
  Tensor memory_;
  std::vector<const void*> inputs_;
  void* out_ = nullptr;
};

void BM_PlainAdd(benchmark::State& state) {
  const Buffers buffers(state, DType::kFloat32);
  for (auto _ : state) {
    PlainAdd(static_cast<const float*>(buffers.inputs()[0]),
             static_cast<const float*>(buffers.inputs()[1]),
             static_cast<float*>(buffers.out()), buffers.count());
    benchmark::ClobberMemory();
  }
  buffers.Finish(state, {ReduceOp::kSum, DType::kFloat32, DType::kFloat32});
}

void BM_Reduce(benchmark::State& state, ReduceOp op, DType dtype) {
  const Buffers buffers(state, dtype);
  const Reduction reduction = {op, dtype, dtype, state.range(1)};
  for (auto _ : state) {
    Reduce(reduction, buffers.inputs(), buffers.out(), buffers.count());
    benchmark::ClobberMemory();
  }
  buffers.Finish(state, reduction);
  state.SetLabel(hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()));
}

// The fixed cost, then the three levels of cache, then memory.
void EverySize(benchmark::Benchmark* cases) {
  cases->ArgNames({"bytes", "inputs"})
      ->ArgsProduct({{16, 8 << 10, 64 << 10, 2 << 20, 128 << 20}, {2}});
}

void ManyInputs(benchmark::Benchmark* cases) {
  cases->Args({16, 8})->Args({2 << 20, 8})->Args({32 << 10, 1024});
}

void InCache(benchmark::Benchmark* cases) {
  cases->ArgNames({"bytes", "inputs"})->Args({64 << 10, 2});
}

using enum DType;
using enum ReduceOp;

BENCHMARK(BM_PlainAdd)->Apply(EverySize);
BENCHMARK_CAPTURE(BM_Reduce, sum_float32, kSum, kFloat32)
    ->Apply(EverySize)
    ->Apply(ManyInputs);
BENCHMARK_CAPTURE(BM_Reduce, sum_bfloat16, kSum, kBFloat16)
    ->Apply(EverySize)
    ->Apply(ManyInputs);
BENCHMARK_CAPTURE(BM_Reduce, sum_float16, kSum, kFloat16)
    ->Apply(EverySize)
    ->Apply(ManyInputs);
BENCHMARK_CAPTURE(BM_Reduce, sum_float8, kSum, kFloat8E4M3Fn)->Apply(InCache);
BENCHMARK_CAPTURE(BM_Reduce, sum_int16, kSum, kInt16)->Apply(InCache);
BENCHMARK_CAPTURE(BM_Reduce, sum_int32, kSum, kInt32)->Apply(InCache);
BENCHMARK_CAPTURE(BM_Reduce, avg_float32, kAvg, kFloat32)->Apply(InCache);
BENCHMARK_CAPTURE(BM_Reduce, avg_bfloat16, kAvg, kBFloat16)->Apply(InCache);
BENCHMARK_CAPTURE(BM_Reduce, avg_int32, kAvg, kInt32)->Apply(InCache);
BENCHMARK_CAPTURE(BM_Reduce, max_float32, kMax, kFloat32)->Apply(InCache);
BENCHMARK_CAPTURE(BM_Reduce, max_float16, kMax, kFloat16)->Apply(InCache);

}  // namespace
}  // namespace weft
