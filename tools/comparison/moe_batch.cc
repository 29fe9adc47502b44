#include "weft/tools/comparison/moe_batch.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "weft/base/status_macros.h"
#include "weft/moe/kernels/host_kernels.h"
#include "weft/tensor/float16.h"

namespace weft::comparison {
namespace {

template <typename T>
T* Elements(const Tensor& tensor) {
  return static_cast<T*>(tensor.data());
}

}  // namespace

// The values are small enough for any sum of them to be exact in bfloat16.
absl::StatusOr<MoeBatch> MoeBatch::Create(int rank, int64_t count) {
  MoeBatch batch = {count};
  WEFT_RETURN_IF_ERROR(Reserve(batch.tokens, count));
  WEFT_RETURN_IF_ERROR(Reserve(batch.sums, count));
  WEFT_ASSIGN_OR_RETURN(batch.ids,
                        Tensor::Empty(DType::kInt64, {count, kTopK}));
  WEFT_ASSIGN_OR_RETURN(batch.weights,
                        Tensor::Empty(DType::kFloat32, {count, kTopK}));
  std::minstd_rand random(rank + 1);
  std::generate_n(Elements<BFloat16>(batch.tokens), count * kHidden, [&] {
    return BFloat16(static_cast<float>(random() % 15) - 7);
  });
  std::generate_n(Elements<float>(batch.weights), count * kTopK,
                  [&] { return static_cast<float>(random() % 4 + 1) / 16; });
  std::vector<int64_t> experts(kExperts);
  std::iota(experts.begin(), experts.end(), 0);
  for (int64_t token = 0; token < count; ++token) {
    std::shuffle(experts.begin(), experts.end(), random);
    std::copy_n(experts.begin(), kTopK,
                Elements<int64_t>(batch.ids) + token * kTopK);
  }
  return batch;
}

void MoeBatch::PoisonSums() const {
  std::memset(sums.data(), 0xFF, sums.nbytes());
}

absl::Status MoeBatch::CheckSums() const {
  for (int64_t token = 0; token < count; ++token) {
    const float* const own = Elements<float>(weights) + token * kTopK;
    const float weight = std::accumulate(own, own + kTopK, 0.0f);
    for (int64_t i = token * kHidden; i < (token + 1) * kHidden; ++i) {
      if (static_cast<float>(Elements<BFloat16>(sums)[i]) !=
          weight * static_cast<float>(Elements<BFloat16>(tokens)[i])) {
        return absl::DataLossError("a combined token is wrong");
      }
    }
  }
  return absl::OkStatus();
}

absl::Status DispatchAndCombine(moe::Dispatcher& dispatcher,
                                const MoeBatch& batch, bool narrow_partials) {
  WEFT_ASSIGN_OR_RETURN(
      const moe::Dispatched in,
      dispatcher.Dispatch(batch.tokens, batch.ids, {MoeBatch::kExperts}));
  return dispatcher
      .Combine(in.rows, batch.weights, in.plan,
               {.narrow_partials = narrow_partials, .out = batch.sums})
      .status();
}

AllToAllMethod::AllToAllMethod(int ranks, Exchange exchange)
    : ranks_(ranks), exchange_(std::move(exchange)) {}

absl::Status AllToAllMethod::Run(const MoeBatch& batch) {
  constexpr int64_t kRowBytes = MoeBatch::kRowBytes;
  const absl::Span<const int64_t> ids(Elements<int64_t>(batch.ids),
                                      batch.ids.numel());
  std::vector<int64_t> counts(MoeBatch::kExperts);
  for (const int64_t id : ids) ++counts[id];
  std::vector<int64_t> next(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});
  targets_.clear();
  for (const int64_t id : ids) {
    targets_.push_back(static_cast<int32_t>(next[id]++));
  }

  const int64_t local_experts = MoeBatch::kExperts / ranks_;
  const std::vector<int64_t> ones(ranks_, 1);
  std::vector<int64_t> arriving(counts.size());
  WEFT_RETURN_IF_ERROR(exchange_(counts.data(), ones, arriving.data(), ones,
                                 local_experts * sizeof(int64_t)));
  std::vector<int64_t> sends(ranks_);
  std::vector<int64_t> receives(ranks_);
  for (int64_t expert = 0; expert < MoeBatch::kExperts; ++expert) {
    sends[expert / local_experts] += counts[expert];
    receives[expert / local_experts] += arriving[expert];
  }
  WEFT_RETURN_IF_ERROR(Reserve(sorted_, std::ssize(ids)));
  WEFT_RETURN_IF_ERROR(
      Reserve(arrived_, std::reduce(receives.begin(), receives.end())));

  const moe::Kernels& kernels = moe::HostKernels();
  Stream& stream = Device::Host().default_stream();
  const moe::IndexMap map = {targets_.data(), batch.count, MoeBatch::kTopK};
  WEFT_RETURN_IF_ERROR(kernels.Permute(
      {map, kRowBytes, batch.tokens.data(), sorted_.data()}, stream));
  WEFT_RETURN_IF_ERROR(
      exchange_(sorted_.data(), sends, arrived_.data(), receives, kRowBytes));
  WEFT_RETURN_IF_ERROR(
      exchange_(arrived_.data(), receives, sorted_.data(), sends, kRowBytes));
  return kernels.Unpermute({.map = map,
                            .width = MoeBatch::kHidden,
                            .dtype = DType::kBFloat16,
                            .experts = sorted_.data(),
                            .weights = batch.weights.data(),
                            .out = batch.sums.data()},
                           stream);
}

absl::Status Reserve(Tensor& buffer, int64_t rows) {
  if (buffer.numel() >= rows * MoeBatch::kHidden) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(
      buffer, Tensor::Empty(DType::kBFloat16, {rows, MoeBatch::kHidden}));
  std::memset(buffer.data(), 1, buffer.nbytes());
  return absl::OkStatus();
}

}  // namespace weft::comparison
