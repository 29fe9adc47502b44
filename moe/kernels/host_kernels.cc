#include "weft/moe/kernels/host_kernels.h"

#include <algorithm>
#include <numeric>

#include "absl/base/no_destructor.h"

// The order matters: foreach_target.h compiles all targets but the baseline,
// and the last line compiles that.
// clang-format off
#include "weft/tensor/reduce/reduce_targets.h"
#define HWY_TARGET_INCLUDE "weft/moe/kernels/host_kernels-inl.h"
#include "hwy/foreach_target.h"
#include "hwy/highway.h"
#include "weft/moe/kernels/host_kernels-inl.h"
// clang-format on

namespace weft::moe {
namespace {

HWY_EXPORT(RunPermute);
HWY_EXPORT(RunUnpermute);
HWY_EXPORT(RunDifferentiate);

int64_t BinAt(const Ids& ids, int64_t index) {
  return ids.BinOf(ReadInteger(ids.data, ids.wide, index));
}

void CountBins(const Ids& ids, int64_t* counts) {
  std::fill_n(counts, ids.bins(), 0);
  for (int64_t i = 0; i < ids.count; ++i) ++counts[BinAt(ids, i)];
}

class HighwayKernels final : public Kernels {
 public:
  absl::Status Count(const Ids& ids, int64_t* counts,
                     Stream& /*stream*/) const override {
    CountBins(ids, counts);
    return absl::OkStatus();
  }

  absl::Status Sort(const Ids& ids, int64_t* positions, void* scratch,
                    Stream& /*stream*/) const override {
    auto* const next = static_cast<int64_t*>(scratch);
    CountBins(ids, next);
    std::exclusive_scan(next, next + ids.bins(), next, int64_t{0});
    for (int64_t i = 0; i < ids.count; ++i) {
      positions[next[BinAt(ids, i)]++] = i;
    }
    return absl::OkStatus();
  }

  absl::StatusOr<size_t> SortScratch(const Ids& ids,
                                     Device& /*device*/) const override {
    return ids.bins() * sizeof(int64_t);
  }

  absl::Status Permute(const Permutation& permutation,
                       Stream& /*stream*/) const override {
    HWY_DYNAMIC_DISPATCH(RunPermute)(permutation);
    return absl::OkStatus();
  }

  absl::Status Unpermute(const WeightedSum& sum,
                         Stream& /*stream*/) const override {
    HWY_DYNAMIC_DISPATCH(RunUnpermute)(sum);
    return absl::OkStatus();
  }

  absl::Status Differentiate(const SumGradient& gradient,
                             Stream& /*stream*/) const override {
    HWY_DYNAMIC_DISPATCH(RunDifferentiate)(gradient);
    return absl::OkStatus();
  }
};

}  // namespace

const Kernels& HostKernels() {
  static const absl::NoDestructor<HighwayKernels> kernels;
  return *kernels;
}

}  // namespace weft::moe
