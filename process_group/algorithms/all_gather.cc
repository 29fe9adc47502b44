#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"

namespace weft {

absl::Status Algorithms::DirectAllGather(Bytes in,
                                         absl::Span<const MutableBytes> out) {
  CopyBytes(in, out[rank_].data());
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    sends_.push_back({peer, in});
    receives_.push_back({peer, out[peer]});
  }
  return RunBatch();
}

absl::Status Algorithms::Gather(Bytes in, absl::Span<const MutableBytes> shape,
                                Scratch& scratch) {
  const MutableBytes space = scratch.Get(TotalSize(shape));
  CopyBytes(in, space.data());
  return bruck_.Gather(
      space, [&](int rank) { return shape[rank].size(); }, Round());
}

absl::Status Algorithms::ForwardedAllGather(
    Bytes in, absl::Span<const MutableBytes> out) {
  Scratch memory;
  WEFT_RETURN_IF_ERROR(Gather(in, out, memory));
  CopyOut(out);
  return absl::OkStatus();
}

absl::Status Algorithms::ExchangeHeaders(absl::Span<const CallHeader> mine,
                                         absl::Span<const int> firsts,
                                         size_t room,
                                         absl::Span<CallHeader> all) {
  return bruck_.ExchangeHeaders(mine, firsts, headers_.Get(room * all.size()),
                                all, Round());
}

}  // namespace weft
