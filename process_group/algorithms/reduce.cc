#include <algorithm>

#include "weft/base/status_macros.h"
#include "weft/process_group/algorithms/algorithms.h"
#include "weft/process_group/backend.h"

namespace weft {

// Each rank reduces one share of every block. A step carries the inputs of one
// block to their reducers, and the results of the block before from them.
absl::Status Algorithms::DirectReduce(int root, Bytes in, MutableBytes out,
                                      const Reduction& reduction) {
  Scratch memory;
  const auto wants = [&](int rank) {
    return root == Backend::kEveryRank || root == rank;
  };
  const size_t block_size = step_size_ * size_;
  const size_t room = Share(in.subspan(0, block_size), 0, size_).size();
  const MutableBytes scratch = memory.Get(room * size_);
  inputs_.resize(size_);

  MutableBytes result;    // This rank's share of the block before.
  MutableBytes previous;  // That block of `out`.
  for (size_t offset = 0; offset < in.size() + block_size;
       offset += block_size) {
    const Bytes block = Window(in, offset, block_size);
    const Bytes mine = Share(block, rank_, size_);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      if (wants(peer)) sends_.push_back({peer, result});
      receives_.push_back({peer, Share(previous, peer, size_)});
      sends_.push_back({peer, Share(block, peer, size_)});
      receives_.push_back({peer, scratch.subspan(room * peer, mine.size())});
      inputs_[peer] = receives_.back().data.data();
    }
    WEFT_RETURN_IF_ERROR(RunBatch());

    previous = Window(out, offset, block_size);
    result = wants(rank_) ? Share(previous, rank_, size_)
                          : scratch.subspan(room * rank_, mine.size());
    inputs_[rank_] = mine.data();
    Reduce(reduction, inputs_, result.data(),
           mine.size() / SizeOf(reduction.from));
  }
  return absl::OkStatus();
}

absl::Status Algorithms::ForwardedReduce(int root, Bytes in, MutableBytes out,
                                         const Reduction& reduction) {
  Scratch memory;
  CutShares(in, out);
  const size_t longest = in_[0].size();
  const MutableBytes result = memory.Get(in_[rank_].size());
  WEFT_RETURN_IF_ERROR(ForwardedReduceScatter(in_, result, reduction));
  if (root == Backend::kEveryRank) return ForwardedAllGather(result, out_);
  std::ranges::fill(in_, Bytes());
  in_[root] = result;
  return ForwardedAllToAll(in_, out_, longest);
}

}  // namespace weft
