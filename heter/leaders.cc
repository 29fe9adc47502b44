#include "weft/heter/leaders.h"

#include <utility>

#include "weft/base/status_macros.h"
#include "weft/heter/pipeline.h"
#include "weft/process_group/algorithms/header_runs.h"
#include "weft/process_group/algorithms/tree.h"

namespace weft::heter {
namespace {

constexpr int kLeader = 0;  // As a local rank.
constexpr int kEveryRank = Backend::kEveryRank;

}  // namespace

Leaders::Leaders(const Topology& topology, Backend& inner, Backend& cross)
    : topology_(topology),
      inner_(inner),
      rank_(cross.rank()),
      part_(topology.part_of(rank_)),
      inner_headers_(inner.size()) {
  std::vector<int> leaders;
  order_.reserve(topology.size());
  for (int part = 0; part < topology.parts(); ++part) {
    const std::vector<int>& ranks = topology.ranks(part);
    leaders.push_back(ranks[kLeader]);
    order_.insert(order_.end(), ranks.begin(), ranks.end());
  }
  if (inner.rank() != kLeader) return;
  across_.emplace(cross, part_, std::move(leaders));
  ordered_headers_.resize(topology.size());
}

absl::Status Leaders::ExchangeHeaders(const CallHeader& mine, size_t room,
                                      absl::Span<CallHeader> all) {
  WEFT_RETURN_IF_ERROR(
      inner_.ExchangeHeaders(mine, absl::MakeSpan(inner_headers_)));
  const int size = topology_.size();
  const MutableBytes message = headers_.Get(room * size);
  const Tree tree(inner_.rank(), inner_.size(), kLeader);
  if (across_) {
    WEFT_RETURN_IF_ERROR(
        across_->ExchangeHeaders(inner_headers_, topology_.first_positions(),
                                 room, absl::MakeSpan(ordered_headers_)));
    HeaderWriter writer(message.data());
    for (const CallHeader& header : ordered_headers_) writer.Append({header});
  } else {
    WEFT_RETURN_IF_ERROR(inner_.Transfer({}, {{tree.parent(), message}}));
  }

  Bytes rest = message;
  const int* rank = order_.data();
  WEFT_RETURN_IF_ERROR(TakeRuns(rest, size, [&](const HeaderRun& run) {
    for (int i = 0; i < run.length; ++i) all[*rank++] = run.header;
  }));
  const auto sends =
      tree.ToChildren(message.first(message.size() - rest.size()));
  return sends.empty() ? absl::OkStatus() : inner_.Transfer(sends, {});
}

absl::Status Leaders::Broadcast(MutableBytes data, int root) {
  const int home = topology_.part_of(root);
  if (part_ == home) {
    WEFT_RETURN_IF_ERROR(inner_.Broadcast(data, topology_.local_rank(root)));
  }
  if (across_) WEFT_RETURN_IF_ERROR(across_->Broadcast(data, home));
  return part_ == home ? absl::OkStatus() : inner_.Broadcast(data, kLeader);
}

absl::Status Leaders::AllGather(Bytes in, absl::Span<const MutableBytes> out) {
  Scratch memory;
  const MutableBytes packed = memory.Get(TotalSize(out));
  std::vector<MutableBytes> of_neighbours;
  std::vector<MutableBytes> of_parts;
  std::byte* end = packed.data();
  for (int part = 0; part < topology_.parts(); ++part) {
    std::byte* const begin = end;
    for (const int rank : topology_.ranks(part)) {
      if (part == part_) of_neighbours.emplace_back(end, out[rank].size());
      end += out[rank].size();
    }
    of_parts.emplace_back(begin, end - begin);
  }

  WEFT_RETURN_IF_ERROR(inner_.AllGather(in, of_neighbours));
  if (across_) {
    WEFT_RETURN_IF_ERROR(across_->AllGather(of_parts[part_], of_parts));
  }
  WEFT_RETURN_IF_ERROR(inner_.Broadcast(packed, kLeader));
  Bytes rest = packed;
  for (const int rank : order_) {
    CopyBytes(rest.first(out[rank].size()), out[rank].data());
    rest.remove_prefix(out[rank].size());
  }
  return absl::OkStatus();
}

// An all-reduce, of which each rank keeps its piece.
absl::Status Leaders::ReduceScatter(absl::Span<const Bytes> in,
                                    MutableBytes out,
                                    const Reduction& reduction) {
  Scratch memory;
  const MutableBytes packed = memory.Get(TotalSize(in));
  std::byte* end = packed.data();
  for (const Bytes piece : in) {
    CopyBytes(piece, std::exchange(end, end + piece.size()));
  }
  WEFT_RETURN_IF_ERROR(ReduceTo(kEveryRank, packed, packed, reduction));
  CopyBytes(packed.subspan(TotalSize(in.first(rank_)), out.size()), out.data());
  return absl::OkStatus();
}

absl::Status Leaders::ReduceTo(int root, Bytes in, MutableBytes out,
                               const Reduction& reduction) {
  const ReduceOp op = reduction.op;
  const DType wide = PartialType(reduction);
  const size_t count = in.size() / SizeOf(reduction.from);
  Scratch partial_memory;
  const MutableBytes partial = partial_memory.Get(count * SizeOf(wide));
  if (wide != reduction.from) {
    Reduce({op, reduction.from, wide}, {in.data()}, partial.data(), count);
  }
  WEFT_RETURN_IF_ERROR(
      inner_.ReduceTo(kLeader, wide != reduction.from ? partial : in,
                      across_ ? partial : MutableBytes(), {op, wide, wide}));
  if (root == kEveryRank) {
    if (across_) {
      WEFT_RETURN_IF_ERROR(ReduceAcross(kEveryRank, partial, out, reduction));
    }
    return inner_.Broadcast(out, kLeader);
  }

  if (!across_) {
    return rank_ == root ? inner_.Transfer({}, {{kLeader, out}})
                         : absl::OkStatus();
  }
  const int home = topology_.part_of(root);
  if (rank_ == root || part_ != home) {
    return ReduceAcross(home, partial, out, reduction);
  }
  Scratch result_memory;
  const MutableBytes result = result_memory.Get(in.size());
  WEFT_RETURN_IF_ERROR(ReduceAcross(home, partial, result, reduction));
  return inner_.Transfer({{topology_.local_rank(root), result}}, {});
}

absl::Status Leaders::ReduceAcross(int home, MutableBytes partial,
                                   MutableBytes result,
                                   const Reduction& reduction) {
  const DType wide = PartialType(reduction);
  if (wide == reduction.to) {
    return across_->ReduceTo(home, partial, result, reduction);
  }
  const MutableBytes sum = result.empty() ? MutableBytes() : partial;
  WEFT_RETURN_IF_ERROR(
      across_->ReduceTo(home, partial, sum, {reduction.op, wide, wide}));
  if (sum.empty()) return absl::OkStatus();
  Reduce({reduction.op, wide, reduction.to, reduction.divisor}, {sum.data()},
         result.data(), sum.size() / SizeOf(wide));
  return absl::OkStatus();
}

}  // namespace weft::heter
