#include "weft/process_group/runner.h"

#include <algorithm>

#include "weft/base/status_macros.h"
#include "weft/process_group/agreement.h"

namespace weft {
namespace {

// The most that is staged at once, to fuse a list or to fold local inputs.
constexpr size_t kStagingSize = 1 << 20;

MutableBytes BytesIn(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.nbytes()};
}

// Tensor `index` of a side, or nothing if the collective ignores that side.
MutableBytes BytesIn(absl::Span<const Tensor> side, size_t index, Use use) {
  return use == Use::kNone ? MutableBytes() : BytesIn(side[index]);
}

// Cuts `bytes` into `pieces`. A whole tensor is the piece of rank `only`, or of
// every rank if that is negative.
template <typename T>
void Cut(absl::Span<T> bytes, Use use, int only, const Descriptor& descriptor,
         absl::Span<const int64_t> counts, std::vector<absl::Span<T>>& pieces) {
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

// Whether the ranks that have an input have a piece in it for each rank.
constexpr bool SplitsInput(Collective collective) {
  return UsesOf(collective, /*is_root=*/true).in == Use::kSplit;
}

}  // namespace

Runner::Runner(Backend& backend, absl::Span<const Member> members)
    : backend_(backend),
      members_(members),
      rank_(backend.rank()),
      size_(backend.size()),
      inline_limit_(backend.inline_limit()),
      greetings_(size_),
      to_(size_),
      from_(size_),
      inputs_(size_) {}

absl::Status Runner::Agree(const Descriptor& descriptor, Bytes payload) {
  WEFT_RETURN_IF_ERROR(
      backend_.Open({descriptor, payload}, absl::MakeSpan(greetings_)));
  return CheckAgreement(greetings_, sizes_, members_, backend_);
}

absl::Status Runner::Refuse(Collective collective, std::string_view reason) {
  const Bytes text(reinterpret_cast<const std::byte*>(reason.data()),
                   std::min(reason.size(), inline_limit_));
  return Agree({.collective = collective, .form = Form::kRefused}, text);
}

absl::Status Runner::Run(const Request& request) {
  Descriptor descriptor = {.collective = request.collective,
                           .form = request.form,
                           .op = request.op,
                           .root = request.root};
  sizes_.clear();
  if (request.collective == Collective::kBarrier) return Agree(descriptor, {});
  if (request.form == Form::kList) return RunList(descriptor, request);
  if (request.form == Form::kFolded) return RunFolded(descriptor, request);

  const Uses uses = UsesOf(request.collective, rank_ == request.root);
  const Bytes in = BytesIn(request.in, 0, uses.in);
  const MutableBytes out = BytesIn(request.out, 0, uses.out);
  const bool reads = uses.in != Use::kNone;
  const Tensor& tensor = reads ? request.in[0] : request.out[0];
  descriptor.dtype = tensor.dtype();
  if (request.form == Form::kUneven) {
    return RunUneven(descriptor, in, out, request);
  }
  descriptor.count =
      uses.in == Use::kSplit ? tensor.numel() / size_ : tensor.numel();
  return RunEven(descriptor, in, out, request);
}

void Runner::CutPieces(const Descriptor& descriptor, Bytes in, MutableBytes out,
                       const Request& request) {
  const Uses mine = UsesOf(descriptor.collective, rank_ == descriptor.root);
  const Uses others = UsesOf(descriptor.collective, /*is_root=*/false);
  Cut(in, mine.in, others.out == Use::kNone ? descriptor.root : -1, descriptor,
      request.in_counts, to_);
  Cut(out, mine.out, others.in == Use::kNone ? descriptor.root : -1, descriptor,
      request.out_counts, from_);
}

absl::Status Runner::RunEven(const Descriptor& descriptor, Bytes in,
                             MutableBytes out, const Request& request) {
  const size_t piece = descriptor.count * SizeOf(descriptor.dtype);
  const bool rides =
      piece * (SplitsInput(descriptor.collective) ? size_ : 1) <= inline_limit_;
  WEFT_RETURN_IF_ERROR(Agree(descriptor, rides ? in : Bytes()));
  CutPieces(descriptor, in, out, request);
  if (!rides) return FinishOnBackend(descriptor, in, out, piece);
  if (!out.empty()) FinishFromGreetings(descriptor, out);
  return absl::OkStatus();
}

absl::Status Runner::RunUneven(Descriptor descriptor, Bytes in,
                               MutableBytes out, const Request& request) {
  CutPieces(descriptor, in, out, request);
  const size_t element = SizeOf(descriptor.dtype);
  for (const Bytes piece : to_) {
    sizes_.push_back(static_cast<int64_t>(piece.size() / element));
  }
  for (const Bytes piece : from_) {
    sizes_.push_back(static_cast<int64_t>(piece.size() / element));
  }
  descriptor.count = std::ranges::max(sizes_);
  descriptor.digest = UnevenDigest(rank_, sizes_);
  WEFT_RETURN_IF_ERROR(Agree(descriptor, {}));

  int64_t longest = 0;
  for (const Greeting& greeting : greetings_) {
    longest = std::max(longest, greeting.descriptor.count);
  }
  return FinishOnBackend(descriptor, in, out, longest * element);
}

void Runner::FinishFromGreetings(const Descriptor& descriptor,
                                 MutableBytes out) {
  const size_t piece = descriptor.count * SizeOf(descriptor.dtype);
  const size_t offset = SplitsInput(descriptor.collective) ? piece * rank_ : 0;
  if (Reduces(descriptor.collective)) {
    for (int rank = 0; rank < size_; ++rank) {
      inputs_[rank] = greetings_[rank].payload.data() + offset;
    }
    backend_.Fold({descriptor.op, descriptor.dtype, descriptor.dtype, size_},
                  absl::MakeSpan(inputs_).first(size_), out.data(),
                  descriptor.count);
    return;
  }
  for (int rank = 0; rank < size_; ++rank) {
    CopyBytes(rank == rank_ ? to_[rank].first(from_[rank].size())
                            : Window(greetings_[rank].payload, offset,
                                     from_[rank].size()),
              from_[rank].data());
  }
}

absl::Status Runner::FinishOnBackend(const Descriptor& descriptor, Bytes in,
                                     MutableBytes out, size_t longest) {
  const Reduction reduction = {descriptor.op, descriptor.dtype,
                               descriptor.dtype, size_};
  switch (descriptor.collective) {
    case Collective::kBroadcast:
      CopyBytes(in, out.data());
      return backend_.Broadcast(out, descriptor.root);
    case Collective::kAllReduce:
      return backend_.ReduceTo(Backend::kEveryRank, in, out, reduction);
    case Collective::kReduce:
      return backend_.ReduceTo(descriptor.root, in, out, reduction);
    case Collective::kAllGather:
      return backend_.AllGather(in, from_);
    case Collective::kReduceScatter:
      return backend_.ReduceScatter(to_, out, reduction);
    case Collective::kGather:
    case Collective::kScatter:
    case Collective::kAllToAll:
      return backend_.AllToAll(to_, from_, longest);
    case Collective::kBarrier:
      break;
  }
  return absl::OkStatus();
}

// Neighbours of one dtype are fused into buckets. Every bucket's descriptor has
// the digest of the whole list, so a mismatch is found before any data moves.
absl::Status Runner::RunList(Descriptor descriptor, const Request& request) {
  const Uses uses = UsesOf(request.collective, rank_ == request.root);
  const absl::Span<const Tensor> tensors =
      uses.in == Use::kNone ? request.out : request.in;
  const auto piece = [&](size_t i) {
    return tensors[i].numel() / (uses.in == Use::kSplit ? size_ : 1);
  };
  for (size_t i = 0; i < tensors.size(); ++i) {
    sizes_.push_back(static_cast<int64_t>(tensors[i].dtype()));
    sizes_.push_back(piece(i));
  }
  descriptor.digest = ListDigest(sizes_);
  if (tensors.empty()) return Agree(descriptor, {});

  // The root has the most pieces, and all ranks must fill buckets alike.
  const Uses most = UsesOf(request.collective, /*is_root=*/true);
  const size_t room = kStagingSize / std::max(PiecesOf(most.in, size_),
                                              PiecesOf(most.out, size_));
  for (size_t first = 0, end = 0; first < tensors.size(); first = end) {
    descriptor.dtype = tensors[first].dtype();
    descriptor.count = piece(end++);
    while (end < tensors.size() && tensors[end].dtype() == descriptor.dtype &&
           (descriptor.count + piece(end)) * SizeOf(descriptor.dtype) <= room) {
      descriptor.count += piece(end++);
    }
    WEFT_RETURN_IF_ERROR(RunBucket(descriptor, request, first, end - first));
  }
  return absl::OkStatus();
}

absl::Status Runner::RunBucket(const Descriptor& descriptor,
                               const Request& request, size_t first,
                               size_t count) {
  const Uses uses = UsesOf(request.collective, rank_ == request.root);
  if (count == 1) {
    return RunEven(descriptor, BytesIn(request.in, first, uses.in),
                   BytesIn(request.out, first, uses.out), request);
  }

  // A staged piece holds that piece of every tensor, one after another.
  const auto for_each_piece = [&](absl::Span<const Tensor> side, Use use,
                                  MutableBytes staged, auto visit) {
    const int pieces = PiecesOf(use, size_);
    std::byte* place = staged.data();
    for (int piece = 0; piece < pieces; ++piece) {
      for (size_t i = first; i < first + count; ++i) {
        const size_t size = side[i].nbytes() / pieces;
        visit(i, BytesIn(side[i]).subspan(piece * size, size), place);
        place += size;
      }
    }
  };
  const size_t piece = descriptor.count * SizeOf(descriptor.dtype);
  const MutableBytes in = staged_in_.Get(piece * PiecesOf(uses.in, size_));
  const MutableBytes out = staged_out_.Get(piece * PiecesOf(uses.out, size_));
  for_each_piece(
      request.in, uses.in, in,
      [](size_t, Bytes data, std::byte* place) { CopyBytes(data, place); });
  WEFT_RETURN_IF_ERROR(RunEven(descriptor, in, out, request));
  for_each_piece(request.out, uses.out, out,
                 [&](size_t i, MutableBytes data, const std::byte* place) {
                   // Only the unchanged source of a broadcast is read-only.
                   if (request.out[i].read_only()) return;
                   CopyBytes({place, data.size()}, data.data());
                 });
  return absl::OkStatus();
}

// Partial results travel in the accumulator type, so that folding keeps the
// promises of a plain reduction: one rounding, and no overflow in an average.
absl::Status Runner::RunFolded(Descriptor descriptor, const Request& request) {
  const Tensor& out = request.out[0];
  const DType narrow = out.dtype();
  const DType wide = AccumulatorType(narrow, request.op);
  descriptor.dtype = narrow;
  descriptor.count = out.numel();
  descriptor.digest = request.in.size();
  WEFT_RETURN_IF_ERROR(Agree(descriptor, {}));
  int64_t total_inputs = 0;
  for (const Greeting& greeting : greetings_) {
    total_inputs += static_cast<int64_t>(greeting.descriptor.digest);
  }

  inputs_.resize(std::max(inputs_.size(), request.in.size()));
  const size_t step = kStagingSize / SizeOf(wide) * SizeOf(narrow);
  for (size_t offset = 0; offset < out.nbytes(); offset += step) {
    const MutableBytes result = BytesIn(out).subspan(offset, step);
    const size_t count = result.size() / SizeOf(narrow);
    const MutableBytes partial = staged_in_.Get(count * SizeOf(wide));
    for (size_t i = 0; i < request.in.size(); ++i) {
      inputs_[i] = BytesIn(request.in[i]).data() + offset;
    }
    Reduce({request.op, narrow, wide}, {inputs_.data(), request.in.size()},
           partial.data(), count);
    WEFT_RETURN_IF_ERROR(backend_.ReduceTo(Backend::kEveryRank, partial,
                                           partial, {request.op, wide, wide}));
    Reduce({request.op, wide, narrow, total_inputs}, {partial.data()},
           result.data(), count);
  }
  return absl::OkStatus();
}

}  // namespace weft
