#include <algorithm>

#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"
#include "weft/process_group/backend.h"

namespace weft {

absl::Status Algorithms::DirectReduceScatter(absl::Span<const Bytes> in,
                                             MutableBytes out,
                                             const Reduction& reduction) {
  Scratch memory;
  const size_t longest = Longest(in);
  const size_t step = std::min(step_size_, longest);
  const MutableBytes scratch = memory.Get(step * size_);
  inputs_.resize(size_);
  for (size_t offset = 0; offset < longest; offset += step) {
    const MutableBytes result = Window(out, offset, step);
    for (int peer = 0; peer < size_; ++peer) {
      const Bytes piece = Window(in[peer], offset, step);
      if (peer == rank_) {
        inputs_[peer] = piece.data();
        continue;
      }
      sends_.push_back({peer, piece});
      receives_.push_back({peer, scratch.subspan(step * peer, result.size())});
      inputs_[peer] = receives_.back().data.data();
    }
    WEFT_RETURN_IF_ERROR(RunBatch());
    Reduce(reduction, inputs_, result.data(),
           result.size() / SizeOf(reduction.from));
  }
  return absl::OkStatus();
}

absl::Status Algorithms::ForwardedReduceScatter(absl::Span<const Bytes> in,
                                                MutableBytes out,
                                                const Reduction& reduction) {
  WEFT_RETURN_IF_ERROR(Deal(in, Longest(in), [&](int) { return out.size(); }));
  if (out.empty()) return absl::OkStatus();
  inputs_.resize(size_);
  for (int rank = 0; rank < size_; ++rank) {
    inputs_[rank] = bruck_.from(rank).data();
  }
  backend_.Fold(reduction, inputs_, out.data(),
                out.size() / SizeOf(reduction.from));
  return absl::OkStatus();
}

}  // namespace weft
