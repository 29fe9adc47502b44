#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"
#include "weft/process_group/backend.h"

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
  size_t total = 0;
  for (const Bytes piece : shape) total += piece.size();
  const MutableBytes space = scratch.Get(total);
  CopyBytes(in, space.data());
  return bruck_.Gather(
      space, in.size(), [&](int rank) { return shape[rank].size(); },
      [&](int rank, Bytes) { return shape[rank].size(); }, Round());
}

absl::Status Algorithms::ForwardedAllGather(
    Bytes in, absl::Span<const MutableBytes> out) {
  Scratch memory;
  WEFT_RETURN_IF_ERROR(Gather(in, out, memory));
  CopyOut(out);
  return absl::OkStatus();
}

absl::Status Algorithms::ExchangeHeaders(const CallHeader& mine,
                                         absl::Span<CallHeader> all) {
  return bruck_.ExchangeHeaders(
      mine, headers_.Get(backend_.header_room() * size_), all, Round());
}

}  // namespace weft
