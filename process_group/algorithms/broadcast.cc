#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"
#include "weft/process_group/algorithms/tree.h"

namespace weft {

// The root gives each other rank one share of a block, and they pass their
// shares to each other while the root hands out the next block. No rank sends
// more than the size of the data.
absl::Status Algorithms::DirectBroadcast(MutableBytes data, int root) {
  const size_t block_size = step_size_ * (size_ - 1);
  const auto share = [&](MutableBytes block, int rank) {
    return Share(block, rank - (rank > root ? 1 : 0), size_ - 1);
  };
  MutableBytes previous;
  for (size_t offset = 0; offset < data.size() || !previous.empty();
       offset += block_size) {
    const MutableBytes block = Window(data, offset, block_size);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      if (rank_ == root) {
        sends_.push_back({peer, share(block, peer)});
      } else if (peer == root) {
        receives_.push_back({peer, share(block, rank_)});
      } else {
        sends_.push_back({peer, share(previous, rank_)});
        receives_.push_back({peer, share(previous, peer)});
      }
    }
    WEFT_RETURN_IF_ERROR(RunBatch());
    previous = block;
  }
  return absl::OkStatus();
}

// The root deals out shares, which the ranks then gather. Down a tree, it
// sends the whole data once for each branch.
absl::Status Algorithms::ForwardedBroadcast(MutableBytes data, int root) {
  CutShares(rank_ == root ? data : Bytes(), data);
  WEFT_RETURN_IF_ERROR(Deal(in_, out_[0].size(), [&](int rank) {
    return rank == root ? out_[rank_].size() : 0;
  }));
  if (rank_ != root) return ForwardedAllGather(bruck_.from(root), out_);
  // The root forwards like the others, but its memory may be read-only.
  Scratch memory;
  return Gather(in_[root], out_, memory);
}

absl::Status Algorithms::TreeBroadcast(MutableBytes data, int root) {
  const Tree tree(rank_, size_, root);
  if (rank_ != root) {
    WEFT_RETURN_IF_ERROR(Transfer({}, {{tree.parent(), data}}));
  }
  return Transfer(tree.ToChildren(data), {});
}

}  // namespace weft
