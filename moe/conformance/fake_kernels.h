// The CUDA kernels' threads, run late on the fake runtime's streams. An
// argument that does not lie within one live allocation fails the stream.

#ifndef WEFT_MOE_CONFORMANCE_FAKE_KERNELS_H_
#define WEFT_MOE_CONFORMANCE_FAKE_KERNELS_H_

#include "weft/moe/kernels.h"

namespace weft::testing {

class FakeKernels : public moe::Kernels {
 public:
  absl::Status Count(const moe::Ids& ids, int64_t* counts,
                     Stream& stream) const override;
  absl::Status Sort(const moe::Ids& ids, int64_t* positions, void* scratch,
                    Stream& stream) const override;
  absl::StatusOr<size_t> SortScratch(const moe::Ids& ids,
                                     Device& device) const override;
  absl::Status Permute(const moe::Permutation& permutation,
                       Stream& stream) const override;
  absl::Status Unpermute(const moe::WeightedSum& sum,
                         Stream& stream) const override;
  absl::Status Differentiate(const moe::SumGradient& gradient,
                             Stream& stream) const override;
};

}  // namespace weft::testing

#endif  // WEFT_MOE_CONFORMANCE_FAKE_KERNELS_H_
