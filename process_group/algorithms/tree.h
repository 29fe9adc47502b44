// A rank's neighbours in a tree over all ranks, in which each has up to four
// children.

#ifndef WEFT_PROCESS_GROUP_ALGORITHMS_TREE_H_
#define WEFT_PROCESS_GROUP_ALGORITHMS_TREE_H_

#include "absl/container/inlined_vector.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/collectives.h"

namespace weft {

class Tree {
 public:
  static constexpr int kBranches = 4;

  Tree(int rank, int size, int root)
      : size_(size), root_(root), node_((rank + size - root) % size) {}

  // Not for the root.
  int parent() const { return RankOf((node_ - 1) / kBranches); }

  absl::InlinedVector<Outgoing, kBranches> ToChildren(Bytes data) const {
    absl::InlinedVector<Outgoing, kBranches> sends;
    for (int branch = 1; branch <= kBranches; ++branch) {
      const int child = node_ * kBranches + branch;
      if (child < size_) sends.push_back({RankOf(child), data});
    }
    return sends;
  }

 private:
  int RankOf(int node) const { return (node + root_) % size_; }

  const int size_;
  const int root_;
  const int node_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_ALGORITHMS_TREE_H_
