#include <algorithm>

#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"

namespace weft {

// Goes in steps, so that a rank working in place sets aside only one step's
// worth of what is about to be overwritten.
absl::Status Algorithms::DirectAllToAll(absl::Span<const Bytes> in,
                                        absl::Span<const MutableBytes> out,
                                        size_t longest) {
  Scratch memory;
  CopyBytes(in[rank_], out[rank_].data());
  const size_t step = std::min(step_size_, longest);
  for (size_t offset = 0; offset < longest; offset += step) {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      Bytes from = Window(in[peer], offset, step);
      const MutableBytes to = Window(out[peer], offset, step);
      if (!to.empty() && from.data() == to.data()) {
        std::byte* const aside = memory.Get(step * size_).data() + step * peer;
        CopyBytes(from, aside);
        from = Bytes(aside, from.size());
      }
      sends_.push_back({peer, from});
      receives_.push_back({peer, to});
    }
    WEFT_RETURN_IF_ERROR(RunBatch());
  }
  return absl::OkStatus();
}

absl::Status Algorithms::Deal(absl::Span<const Bytes> pieces, size_t longest,
                              absl::FunctionRef<size_t(int)> expected) {
  WEFT_RETURN_IF_ERROR(bruck_.Deal(pieces, longest, Round()));
  for (int rank = 0; rank < size_; ++rank) {
    if (bruck_.from(rank).size() == expected(rank)) continue;
    return absl::DataLossError("a peer sent a piece of the wrong size");
  }
  return absl::OkStatus();
}

absl::Status Algorithms::ForwardedAllToAll(absl::Span<const Bytes> in,
                                           absl::Span<const MutableBytes> out,
                                           size_t longest) {
  WEFT_RETURN_IF_ERROR(
      Deal(in, longest, [&](int rank) { return out[rank].size(); }));
  CopyOut(out);
  return absl::OkStatus();
}

// Goes in steps, so that a peer that stages its memory can follow.
absl::Status Algorithms::Exchange(absl::Span<const Outgoing> sends,
                                  absl::Span<const Incoming> receives) {
  for (Step& step : CutIntoSteps(sends, receives, size_, step_size_)) {
    const Step own = step.TakeOwn(rank_);
    for (size_t i = 0; i < own.sends.size(); ++i) {
      CopyBytes(own.sends[i].data, own.receives[i].data.data());
    }
    WEFT_RETURN_IF_ERROR(Transfer(step.sends, step.receives));
  }
  return absl::OkStatus();
}

}  // namespace weft
