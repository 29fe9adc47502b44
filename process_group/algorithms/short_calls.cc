#include "weft/process_group/algorithms/short_calls.h"

#include <algorithm>

#include "weft/base/status_macros.h"
#include "weft/process_group/backend.h"

namespace weft {

ShortCalls::ShortCalls(Backend& backend, int rank, int size)
    : backend_(backend), rank_(rank), size_(size), bruck_(rank, size) {}

auto ShortCalls::Round() {
  return [this](absl::Span<const Outgoing> sends,
                absl::Span<const Incoming> receives) {
    return backend_.Transfer(Channel::kCollective, sends, receives);
  };
}

absl::Status ShortCalls::Deal(absl::Span<const Bytes> pieces, size_t longest,
                              absl::FunctionRef<size_t(int)> expected) {
  WEFT_RETURN_IF_ERROR(bruck_.Deal(pieces, longest, Round()));
  for (int rank = 0; rank < size_; ++rank) {
    if (bruck_.from(rank).size() == expected(rank)) continue;
    return absl::DataLossError("a peer sent a piece of the wrong size");
  }
  return absl::OkStatus();
}

void ShortCalls::CutShares(Bytes in, MutableBytes out) {
  in_.resize(size_);
  out_.resize(size_);
  for (int rank = 0; rank < size_; ++rank) {
    in_[rank] = Share(in, rank, size_);
    out_[rank] = Share(out, rank, size_);
  }
}

absl::Status ShortCalls::ExchangeHeaders(const CallHeader& mine,
                                         absl::Span<CallHeader> all) {
  return bruck_.ExchangeHeaders(
      mine, headers_.Get(backend_.header_room() * size_), all, Round());
}

// The root deals out shares, which the ranks then gather. Down a tree, it would
// send the whole data once for each branch.
absl::Status ShortCalls::Broadcast(MutableBytes data, int root) {
  CutShares(rank_ == root ? data : Bytes(), data);
  WEFT_RETURN_IF_ERROR(Deal(in_, out_[0].size(), [&](int rank) {
    return rank == root ? out_[rank_].size() : 0;
  }));
  if (rank_ != root) return AllGather(bruck_.from(root), out_);
  // The root forwards like the others, but its memory may be read-only.
  return Gather(in_[root], out_);
}

absl::Status ShortCalls::Gather(Bytes in,
                                absl::Span<const MutableBytes> shape) {
  size_t total = 0;
  for (const Bytes piece : shape) total += piece.size();
  const MutableBytes space = gathered_.Get(total);
  CopyBytes(in, space.data());
  return bruck_.Gather(
      space, in.size(), [&](int rank) { return shape[rank].size(); },
      [&](int rank, Bytes) { return shape[rank].size(); }, Round());
}

absl::Status ShortCalls::AllGather(Bytes in,
                                   absl::Span<const MutableBytes> out) {
  WEFT_RETURN_IF_ERROR(Gather(in, out));
  CopyOut(out);
  return absl::OkStatus();
}

absl::Status ShortCalls::AllToAll(absl::Span<const Bytes> in,
                                  absl::Span<const MutableBytes> out,
                                  size_t longest) {
  WEFT_RETURN_IF_ERROR(
      Deal(in, longest, [&](int rank) { return out[rank].size(); }));
  CopyOut(out);
  return absl::OkStatus();
}

void ShortCalls::CopyOut(absl::Span<const MutableBytes> out) const {
  for (int rank = 0; rank < size_; ++rank) {
    CopyBytes(bruck_.from(rank), out[rank].data());
  }
}

absl::Status ShortCalls::ReduceScatter(absl::Span<const Bytes> in,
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

absl::Status ShortCalls::ReduceTo(int root, Bytes in, MutableBytes out,
                                  const Reduction& reduction) {
  CutShares(in, out);
  const size_t longest = in_[0].size();
  const MutableBytes result = result_.Get(in_[rank_].size());
  WEFT_RETURN_IF_ERROR(ReduceScatter(in_, result, reduction));
  if (root == Backend::kEveryRank) return AllGather(result, out_);
  std::ranges::fill(in_, Bytes());
  in_[root] = result;
  return AllToAll(in_, out_, longest);
}

}  // namespace weft
