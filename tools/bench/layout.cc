#include "weft/tools/bench/layout.h"

#include <numeric>

#include "weft/tools/bench/pattern.h"

namespace weft::bench {
namespace {

// The size of each rank's piece.
std::vector<int64_t> Pieces(const Case& c) {
  std::vector<int64_t> pieces(c.ranks, c.elements / c.ranks);
  if (c.collective.form != Form::kUneven) return pieces;
  // Moves elements from each of the first ranks to its mirror image.
  for (int low = 0, high = c.ranks - 1; low < high; ++low, --high) {
    const int64_t moved =
        (pieces[low] * (high - low) + c.ranks) / (c.ranks + 1);
    pieces[low] -= moved;
    pieces[high] += moved;
  }
  return pieces;
}

}  // namespace

Case Case::WithSize(int64_t bytes) const {
  Case sized = *this;
  sized.elements = bytes / static_cast<int64_t>(SizeOf(dtype)) / tensors();
  if (collective.splits()) sized.elements -= sized.elements % ranks;
  if (collective.kind == Kind::kBarrier) sized.elements = 0;
  return sized;
}

int64_t Case::bytes() const {
  return elements * tensors() * static_cast<int64_t>(SizeOf(dtype));
}

int64_t Case::count() const {
  return elements * tensors() / (collective.splits() ? ranks : 1);
}

Layout::Layout(const Case& c, int rank) {
  const Kind kind = c.collective.kind;
  const bool is_root = rank == c.root;
  const std::vector<int64_t> pieces = Pieces(c);
  const int64_t own_offset =
      std::accumulate(pieces.begin(), pieces.begin() + rank, int64_t{0});

  in_size = c.elements;
  switch (kind) {
    case Kind::kAllReduce:
    case Kind::kReduce:
      if (kind == Kind::kAllReduce || is_root) {
        runs = {{Pattern::kReduced, 0, c.elements}};
      }
      break;
    case Kind::kBroadcast:
      if (!is_root) in_size = 0;
      runs = {{c.root, 0, c.elements}};
      break;
    case Kind::kAllGather:
    case Kind::kGather:
      in_size = pieces[rank];
      in_offset = own_offset;
      if (kind == Kind::kGather && !is_root) break;
      out_counts = pieces;
      for (int peer = 0; peer < c.ranks; ++peer) {
        runs.push_back({peer, 0, pieces[peer]});
      }
      break;
    case Kind::kScatter:
    case Kind::kReduceScatter:
      if (kind == Kind::kScatter && !is_root) in_size = 0;
      in_counts = pieces;
      out_offset = own_offset;
      runs = {{kind == Kind::kScatter ? c.root : Pattern::kReduced, own_offset,
               pieces[rank]}};
      break;
    case Kind::kAllToAll: {
      // Each rank keeps piece 0, sends piece 1 to the next rank, and so on.
      const auto sent = [&](int from, int to) {
        return pieces[(to - from + c.ranks) % c.ranks];
      };
      for (int peer = 0; peer < c.ranks; ++peer) {
        int64_t first = 0;
        for (int to = 0; to < rank; ++to) first += sent(peer, to);
        in_counts.push_back(sent(rank, peer));
        out_counts.push_back(sent(peer, rank));
        runs.push_back({peer, first, sent(peer, rank)});
      }
      break;
    }
    case Kind::kSendRecv:
      runs = {{(rank + c.ranks - 1) % c.ranks, 0, c.elements}};
      break;
    case Kind::kBarrier:
      break;
  }
  for (const Run& run : runs) out_size += run.count;
}

}  // namespace weft::bench
