#include "weft/process_group/core/runner.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>

#include "weft/base/status_macros.h"
#include "weft/process_group/core/agreement.h"
#include "weft/process_group/core/scratch.h"
#include "weft/process_group/core/staging.h"
#include "weft/process_group/device_backend.h"
#include "weft/tensor/device/staging_buffer.h"

namespace weft {
namespace {

// The most that is packed at once, to fuse a list or to fold local inputs.
constexpr size_t kPackingSize = 1 << 20;

// Lets the backend hold the job's buffers during a call.
class DataPhase {
 public:
  explicit DataPhase(Backend& backend) : backend_(backend) {
    backend_.BeginData();
  }
  DataPhase(const DataPhase&) = delete;
  ~DataPhase() { backend_.EndData(); }

 private:
  Backend& backend_;
};

// Host memory for packing tensors, and the copies between it and them, which
// are complete after Finish.
class PackingRoom {
 public:
  // `device` is null for tensors on the host.
  static absl::StatusOr<PackingRoom> Take(Device* device, size_t size) {
    PackingRoom room;
    if (device == nullptr) {
      room.bytes_ = room.scratch_.Get(size);
      return room;
    }
    WEFT_ASSIGN_OR_RETURN(room.staging_, StagingBuffer::Take(*device, size));
    room.bytes_ = room.staging_->bytes();
    return room;
  }

  MutableBytes bytes() const { return bytes_; }
  void Copy(Bytes from, std::byte* to) {
    staging_ ? staging_->Copy(from, to) : CopyBytes(from, to);
  }
  absl::Status Finish() {
    return staging_ ? staging_->Finish() : absl::OkStatus();
  }

 private:
  MutableBytes bytes_;
  Scratch scratch_;
  std::optional<StagingBuffer> staging_;
};

}  // namespace

Runner::Runner(Backend& backend, absl::Span<const Member> members,
               FlightRecorder& recorder)
    : backend_(backend),
      members_(members),
      recorder_(recorder),
      rank_(backend.rank()),
      size_(backend.size()),
      inline_limit_(backend.inline_limit()),
      headers_(size_),
      pieces_(rank_, size_),
      inputs_(size_) {}

absl::Status Runner::Check(const Descriptor& descriptor, Bytes payload) {
  WEFT_RETURN_IF_ERROR(backend_.ExchangeHeaders({descriptor, payload},
                                                absl::MakeSpan(headers_)));
  if (AreAllEvenAndEqual(headers_)) return absl::OkStatus();
  return CheckAgreement(headers_, sizes_, members_, backend_, slice_noun_);
}

inline absl::Status Runner::Agree(const Descriptor& descriptor, Bytes payload) {
  Record(descriptor);
  return Check(descriptor, payload);
}

absl::Status Runner::Refuse(Collective collective, std::string_view reason) {
  const Bytes text(reinterpret_cast<const std::byte*>(reason.data()),
                   std::min(reason.size(), kMaxReasonSize));
  return Agree({.collective = collective, .form = Form::kRefused}, text);
}

Descriptor Runner::Describe(const Request& request) {
  sizes_.clear();
  slice_noun_ = nullptr;
  if (request.collective == Collective::kBarrier) return {};
  const Uses uses = UsesOf(request.collective, rank_ == request.root);
  if (request.form == Form::kList) {
    const auto tensors = uses.in == Use::kNone ? request.out : request.in;
    sizes_.resize(2 * tensors.size());
    for (size_t i = 0; i < tensors.size(); ++i) {
      const int64_t numel = tensors[i].numel();
      sizes_[2 * i] = static_cast<int64_t>(tensors[i].dtype());
      sizes_[2 * i + 1] = uses.in == Use::kSplit ? numel / size_ : numel;
    }
    return {.collective = request.collective,
            .form = Form::kList,
            .op = request.op,
            .root = request.root,
            .digest = ListDigest(sizes_)};
  }

  Descriptor descriptor = pieces_.Describe(request, 0);
  if (request.form == Form::kEven) return descriptor;
  if (request.form == Form::kFolded) {
    descriptor.digest = request.in.size();
    return descriptor;
  }

  pieces_.Cut(descriptor, BytesIn(request.in, 0, uses.in),
              BytesIn(request.out, 0, uses.out), request);
  if (request.form == Form::kSliced) {
    const Slicing& slicing = *request.slicing;
    for (const Slice& slice : slicing.sends) sizes_.push_back(slice.count);
    for (const Slice& slice : slicing.receives) sizes_.push_back(slice.count);
    slice_noun_ = slicing.noun;
  } else {
    const auto add = [&](Bytes piece) {
      sizes_.push_back(
          static_cast<int64_t>(piece.size() / SizeOf(descriptor.dtype)));
    };
    std::ranges::for_each(pieces_.to(), add);
    std::ranges::for_each(pieces_.from(), add);
    descriptor.count = std::ranges::max(sizes_);
  }
  descriptor.digest = UnevenDigest(rank_, size_, sizes_);
  return descriptor;
}

Descriptor Runner::DescribeLaunch(const Request& request) {
  Descriptor descriptor = Describe(request);
  descriptor.place = Place::kDevice;
  return descriptor;
}

absl::Status Runner::Run(const Request& request, Placement placement) {
  Descriptor descriptor = Describe(request);
  descriptor.place = placement.place;
  device_ = placement.device;
  if (request.collective == Collective::kBarrier) return Agree(descriptor, {});
  if (request.form == Form::kEven) return RunBucket(descriptor, request, {0});
  if (request.form == Form::kList) return RunList(descriptor, request);
  if (request.form == Form::kFolded) return RunFolded(descriptor, request);

  const DataPhase phase(backend_);
  WEFT_RETURN_IF_ERROR(Agree(descriptor, {}));
  int64_t longest = 0;
  for (const CallHeader& header : headers_) {
    longest = std::max(longest, header.descriptor.count);
  }
  return FinishOnBackend(descriptor, longest * SizeOf(descriptor.dtype));
}

absl::Status Runner::Run(const EvenCall& call) {
  sizes_.clear();
  device_ = nullptr;
  return RunEven(call);
}

inline bool Runner::IsInline(const Descriptor& descriptor) const {
  return descriptor.count * SizeOf(descriptor.dtype) *
             (SplitsInput(descriptor.collective) ? size_ : 1) <=
         inline_limit_;
}

absl::Status Runner::RunEven(const EvenCall& call) {
  const auto& [descriptor, in, out] = call;
  if (IsInline(descriptor)) {
    WEFT_RETURN_IF_ERROR(Agree(descriptor, in));
    if (!out.empty()) FinishFromHeaders(call);
    return absl::OkStatus();
  }
  const DataPhase phase(backend_);
  WEFT_RETURN_IF_ERROR(Agree(descriptor, {}));
  pieces_.Cut(descriptor, in, out, {});
  return FinishOnBackend(descriptor,
                         descriptor.count * SizeOf(descriptor.dtype));
}

inline void Runner::FinishFromHeaders(const EvenCall& call) {
  const Descriptor& descriptor = call.descriptor;
  const MutableBytes out = call.out;
  const size_t piece = descriptor.count * SizeOf(descriptor.dtype);
  const size_t offset = SplitsInput(descriptor.collective) ? piece * rank_ : 0;
  // This rank's own piece is not copied at all if it is in place.
  const auto piece_of = [&](int rank) {
    return (rank == rank_ ? call.in : headers_[rank].payload).data() + offset;
  };
  if (Reduces(descriptor.collective)) {
    for (int rank = 0; rank < size_; ++rank) inputs_[rank] = piece_of(rank);
    backend_.Fold({descriptor.op, descriptor.dtype, descriptor.dtype, size_},
                  {inputs_.data(), static_cast<size_t>(size_)}, out.data(),
                  descriptor.count);
  } else if (out.size() == piece) {
    CopyBytes({piece_of(descriptor.root), piece}, out.data());
  } else {
    for (int rank = 0; rank < size_; ++rank) {
      CopyBytes({piece_of(rank), piece}, out.data() + piece * rank);
    }
  }
}

absl::Status Runner::FinishOnBackend(const Descriptor& descriptor,
                                     size_t longest) {
  Collectives& carrier =
      descriptor.place == Place::kDevice
          ? static_cast<Collectives&>(*backend_.device_backend())
          : backend_;
  if (std::ranges::none_of(headers_, [](const CallHeader& header) {
        return header.descriptor.place == Place::kStaged;
      })) {
    return pieces_.Move(carrier, descriptor, longest);
  }
  Staging staging(carrier, rank_, size_,
                  descriptor.place == Place::kStaged ? device_ : nullptr);
  return pieces_.Move(staging, descriptor, longest);
}

// Tensors of one dtype are fused into buckets, wherever they are in the list.
// Every bucket's descriptor has
// the digest of the whole list, so a mismatch is found before any data moves.
absl::Status Runner::RunList(const Descriptor& list, const Request& request) {
  const size_t count = sizes_.size() / 2;
  if (count == 0) return Agree(list, {});

  // A counting sort by dtype, which keeps the order within each.
  std::array<size_t, kAllDTypes.size() + 1> starts = {};
  for (size_t i = 0; i < count; ++i) ++starts[sizes_[2 * i] + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  order_.resize(count);
  for (size_t i = 0; i < count; ++i) order_[starts[sizes_[2 * i]]++] = i;
  const auto dtype = [&](size_t i) {
    return static_cast<DType>(sizes_[2 * order_[i]]);
  };
  const auto piece = [&](size_t i) { return sizes_[2 * order_[i] + 1]; };

  // The root has the most pieces, and all ranks must fill buckets alike.
  const Uses most = UsesOf(request.collective, /*is_root=*/true);
  const size_t room = kPackingSize / std::max(PiecesOf(most.in, size_),
                                              PiecesOf(most.out, size_));
  Descriptor bucket = list;
  for (size_t first = 0, end = 0; first < count; first = end) {
    bucket.dtype = dtype(first);
    bucket.count = piece(end++);
    while (end < count && dtype(end) == bucket.dtype &&
           (bucket.count + piece(end)) * SizeOf(bucket.dtype) <= room) {
      bucket.count += piece(end++);
    }
    WEFT_RETURN_IF_ERROR(
        RunBucket(bucket, request, {&order_[first], end - first}));
  }
  return absl::OkStatus();
}

absl::Status Runner::RunBucket(Descriptor descriptor, const Request& request,
                               absl::Span<const size_t> indices) {
  const Uses uses = UsesOf(request.collective, rank_ == request.root);
  // What goes inline with the descriptor must come to the host first.
  if (indices.size() == 1 && (device_ == nullptr || !IsInline(descriptor))) {
    return RunEven({descriptor, BytesIn(request.in, indices[0], uses.in),
                    BytesIn(request.out, indices[0], uses.out)});
  }
  if (device_ == nullptr && Reduces(request.collective) &&
      !SplitsInput(request.collective) && !IsInline(descriptor)) {
    return RunJoined(descriptor, request, indices);
  }

  // A packed piece holds that piece of every tensor, one after another.
  const auto for_each_piece = [&](absl::Span<const Tensor> side, Use use,
                                  MutableBytes packed, auto visit) {
    const int pieces = PiecesOf(use, size_);
    std::byte* place = packed.data();
    for (int piece = 0; piece < pieces; ++piece) {
      for (const size_t i : indices) {
        const size_t size = side[i].nbytes() / pieces;
        visit(i, BytesIn(side[i]).subspan(piece * size, size), place);
        place += size;
      }
    }
  };
  const size_t piece = descriptor.count * SizeOf(descriptor.dtype);
  const size_t in_size = piece * PiecesOf(uses.in, size_);
  WEFT_ASSIGN_OR_RETURN(
      PackingRoom room,
      PackingRoom::Take(device_, in_size + piece * PiecesOf(uses.out, size_)));
  const MutableBytes in = room.bytes().first(in_size);
  const MutableBytes out = room.bytes().subspan(in_size);
  for_each_piece(
      request.in, uses.in, in,
      [&](size_t, Bytes data, std::byte* place) { room.Copy(data, place); });
  WEFT_RETURN_IF_ERROR(room.Finish());
  descriptor.place = Place::kHost;
  WEFT_RETURN_IF_ERROR(RunEven({descriptor, in, out}));
  for_each_piece(request.out, uses.out, out,
                 [&](size_t i, MutableBytes data, const std::byte* place) {
                   // Only the unchanged source of a broadcast is read-only.
                   if (request.out[i].read_only()) return;
                   room.Copy({place, data.size()}, data.data());
                 });
  return room.Finish();
}

absl::Status Runner::RunJoined(const Descriptor& descriptor,
                               const Request& request,
                               absl::Span<const size_t> indices) {
  const int root = request.collective == Collective::kReduce
                       ? request.root
                       : Backend::kEveryRank;
  const auto gather = [&](absl::Span<const Tensor> side, auto& joined) {
    joined.resize(indices.size());
    std::ranges::transform(indices, joined.begin(),
                           [&](size_t i) { return BytesIn(side[i]); });
  };
  gather(request.in, joined_in_);
  if (root == rank_ || root == Backend::kEveryRank) {
    gather(request.out, joined_out_);
  } else {
    joined_out_.clear();
  }
  const DataPhase phase(backend_);
  WEFT_RETURN_IF_ERROR(Agree(descriptor, {}));
  return backend_.ReduceJoined(
      root, joined_in_, joined_out_,
      {descriptor.op, descriptor.dtype, descriptor.dtype, size_});
}

// Partial results travel in the accumulator type, so that folding keeps the
// promises of a plain reduction: one rounding, and no overflow in an average.
absl::Status Runner::RunFolded(const Descriptor& descriptor,
                               const Request& request) {
  const DataPhase phase(backend_);
  Scratch partials;
  WEFT_RETURN_IF_ERROR(Agree(descriptor, {}));
  int64_t total_inputs = 0;
  for (const CallHeader& header : headers_) {
    total_inputs += static_cast<int64_t>(header.descriptor.digest);
  }

  const MutableBytes out = BytesIn(request.out[0]);
  const DType narrow = descriptor.dtype;
  const DType wide = AccumulatorType(narrow, request.op);
  const size_t inputs = request.in.size();
  inputs_.resize(std::max(inputs_.size(), inputs));
  const size_t step = kPackingSize / SizeOf(wide) * SizeOf(narrow);
  for (size_t offset = 0; offset < out.size(); offset += step) {
    const MutableBytes result = out.subspan(offset, step);
    const size_t count = result.size() / SizeOf(narrow);
    // From an accelerator, the inputs come here, and the result goes back.
    WEFT_ASSIGN_OR_RETURN(
        PackingRoom room,
        PackingRoom::Take(device_, device_ ? result.size() * inputs : 0));
    const MutableBytes copies = room.bytes();
    for (size_t i = 0; i < inputs; ++i) {
      const Bytes in = BytesIn(request.in[i]).subspan(offset, step);
      inputs_[i] = device_ ? &copies[i * in.size()] : in.data();
      if (device_) room.Copy(in, &copies[i * in.size()]);
    }
    WEFT_RETURN_IF_ERROR(room.Finish());

    const MutableBytes partial = partials.Get(count * SizeOf(wide));
    Reduce({request.op, narrow, wide}, {inputs_.data(), inputs}, partial.data(),
           count);
    WEFT_RETURN_IF_ERROR(backend_.ReduceTo(Backend::kEveryRank, partial,
                                           partial, {request.op, wide, wide}));
    std::byte* const rounded = device_ ? copies.data() : result.data();
    Reduce({request.op, wide, narrow, total_inputs}, {partial.data()}, rounded,
           count);
    room.Copy({rounded, result.size()}, result.data());
    WEFT_RETURN_IF_ERROR(room.Finish());
  }
  return absl::OkStatus();
}

}  // namespace weft
