#include "weft/process_group/core/pieces.h"

#include "weft/base/status_macros.h"

namespace weft {
namespace {

// A whole tensor is the piece of rank `only`, or of every rank if that is
// negative.
template <typename T>
void CutSide(absl::Span<T> bytes, Use use, int only,
             const Descriptor& descriptor, absl::Span<const int64_t> counts,
             std::vector<absl::Span<T>>& pieces) {
  size_t offset = 0;
  for (int rank = 0; rank < std::ssize(pieces); ++rank) {
    if (use == Use::kSplit) {
      const int64_t count =
          descriptor.form == Form::kUneven ? counts[rank] : descriptor.count;
      pieces[rank] = bytes.subspan(offset, count * SizeOf(descriptor.dtype));
      offset += pieces[rank].size();
    } else {
      pieces[rank] = only < 0 || only == rank ? bytes : absl::Span<T>();
    }
  }
}

template <typename T, typename Message>
void CutSlices(absl::Span<T> bytes, absl::Span<const Slice> slices,
               const Descriptor& descriptor, std::vector<Message>& messages) {
  const size_t row = descriptor.count * SizeOf(descriptor.dtype);
  messages.clear();
  for (size_t i = 0; i < slices.size(); ++i) {
    messages.push_back(
        {static_cast<int>(i / descriptor.root),
         bytes.subspan(slices[i].offset * row, slices[i].count * row)});
  }
}

}  // namespace

Descriptor Pieces::Describe(const Request& request, size_t index) const {
  const Use in = UsesOf(request.collective, rank_ == request.root).in;
  const Tensor& tensor = (in == Use::kNone ? request.out : request.in)[index];
  Descriptor descriptor = {.collective = request.collective,
                           .form = request.form,
                           .dtype = tensor.dtype(),
                           .op = request.op,
                           .root = request.root,
                           .count = in == Use::kSplit
                                        ? tensor.numel() / std::ssize(to_)
                                        : tensor.numel()};
  if (request.form == Form::kSliced) {
    descriptor.root =
        static_cast<int32_t>(request.slicing->sends.size() / to_.size());
    descriptor.count = request.slicing->row;
  }
  return descriptor;
}

void Pieces::Cut(const Descriptor& descriptor, Bytes in, MutableBytes out,
                 const Request& request) {
  in_ = in;
  out_ = out;
  if (descriptor.form == Form::kSliced) {
    CutSlices(in, request.slicing->sends, descriptor, slices_.sends);
    CutSlices(out, request.slicing->receives, descriptor, slices_.receives);
    return;
  }
  const Uses mine = UsesOf(descriptor.collective, rank_ == descriptor.root);
  const Uses others = UsesOf(descriptor.collective, /*is_root=*/false);
  CutSide(in, mine.in, others.out == Use::kNone ? descriptor.root : -1,
          descriptor, request.in_counts, to_);
  CutSide(out, mine.out, others.in == Use::kNone ? descriptor.root : -1,
          descriptor, request.out_counts, from_);
}

absl::Status Pieces::Move(Collectives& collectives,
                          const Descriptor& descriptor, size_t longest) const {
  if (descriptor.form == Form::kSliced) {
    return collectives.Exchange(slices_.sends, slices_.receives);
  }
  const Reduction reduction = {descriptor.op, descriptor.dtype,
                               descriptor.dtype, std::ssize(to_)};
  switch (descriptor.collective) {
    case Collective::kBroadcast:
      WEFT_RETURN_IF_ERROR(collectives.Copy(in_, out_.data()));
      return collectives.Broadcast(out_, descriptor.root);
    case Collective::kAllReduce:
      return collectives.ReduceTo(Collectives::kEveryRank, in_, out_,
                                  reduction);
    case Collective::kReduce:
      return collectives.ReduceTo(descriptor.root, in_, out_, reduction);
    case Collective::kAllGather:
      return collectives.AllGather(in_, from_);
    case Collective::kReduceScatter:
      return collectives.ReduceScatter(to_, out_, reduction);
    case Collective::kGather:
    case Collective::kScatter:
    case Collective::kAllToAll:
      return collectives.AllToAll(to_, from_, longest);
    case Collective::kBarrier:
    case Collective::kUnnamed:
      break;
  }
  return absl::OkStatus();
}

}  // namespace weft
