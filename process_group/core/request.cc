#include "weft/process_group/core/request.h"

#include <algorithm>
#include <numeric>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft {
namespace {

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

uintptr_t Begin(const Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.data());
}
uintptr_t End(const Tensor& tensor) { return Begin(tensor) + tensor.nbytes(); }

bool Overlap(const Tensor& a, const Tensor& b) {
  return std::max(Begin(a), Begin(b)) < std::min(End(a), End(b)) &&
         &a.device() == &b.device();
}

// This rank's own piece of a tensor, in elements.
struct Piece {
  int64_t offset = 0;
  int64_t count = 0;
};

// Checks an input and its output.
class PairCheck {
 public:
  PairCheck(const Request& request, int rank, int size)
      : request_(request),
        uses_(UsesOf(request.collective, rank == request.root)),
        rank_(rank),
        size_(size) {}

  const Uses& uses() const { return uses_; }

  absl::Status operator()(const Tensor& in, const Tensor& out) const {
    Piece from;
    Piece to;
    if (uses_.in != Use::kNone) {
      WEFT_RETURN_IF_ERROR(CheckAccess(in, /*written=*/false));
      WEFT_RETURN_IF_ERROR(
          OwnPiece("input", in, uses_.in, request_.in_counts, from));
      if (Reduces(request_.collective)) {
        WEFT_RETURN_IF_ERROR(CheckReduction(in.dtype(), request_.op));
      }
    }
    if (uses_.out != Use::kNone) {
      // The root of an in-place broadcast only reads.
      const bool written = request_.collective != Collective::kBroadcast ||
                           uses_.in == Use::kNone || in.data() != out.data();
      WEFT_RETURN_IF_ERROR(CheckAccess(out, written));
    }
    if (uses_.in == Use::kNone || uses_.out == Use::kNone) {
      return absl::OkStatus();
    }

    if (in.dtype() != out.dtype()) {
      return Refuse("the input is ", in.ToString(), " but the output is ",
                    out.ToString());
    }
    if (request_.form != Form::kUneven) {
      const int64_t needed = from.count * PiecesOf(uses_.out, size_);
      if (out.numel() != needed) {
        return Refuse("the output has ", out.numel(),
                      " elements, but an input of ", in.numel(), " on ", size_,
                      " ranks needs ", needed);
      }
    }
    WEFT_RETURN_IF_ERROR(
        OwnPiece("output", out, uses_.out, request_.out_counts, to));
    if (from.count != to.count) {
      return Refuse("by these sizes rank ", rank_, " sends itself ", from.count,
                    " elements but receives ", to.count);
    }
    if (Overlap(in, out) && !InPlace(in, from, out, to)) {
      return Refuse(
          "the input (", in.nbytes(), " bytes) and the output (", out.nbytes(),
          " bytes, at offset ", static_cast<intptr_t>(Begin(out) - Begin(in)),
          " from it) partly overlap; to work in place, pass the same memory "
          "and counts, or this rank's own piece of the larger tensor");
    }
    return absl::OkStatus();
  }

 private:
  absl::Status OwnPiece(std::string_view side, const Tensor& tensor, Use use,
                        absl::Span<const int64_t> counts, Piece& piece) const {
    if (use == Use::kWhole) {
      piece = {0, tensor.numel()};
      return absl::OkStatus();
    }
    if (request_.form != Form::kUneven) {
      const int64_t count = tensor.numel() / size_;
      piece = {count * rank_, count};
      if (count * size_ == tensor.numel()) return absl::OkStatus();
      return Refuse("the ", side, "'s ", tensor.numel(),
                    " elements do not divide among ", size_, " ranks (",
                    tensor.numel() % size_, " left over)");
    }

    if (std::ssize(counts) != size_) {
      return Refuse("there are ", counts.size(), " ", side, " counts for ",
                    size_, " ranks");
    }
    int64_t total = 0;
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) piece = {total, counts[peer]};
      if (counts[peer] < 0 ||
          __builtin_add_overflow(total, counts[peer], &total)) {
        return Refuse("the ", side, " count for rank ", peer, " is ",
                      counts[peer], ", which is negative or too large");
      }
    }
    if (total == tensor.numel()) return absl::OkStatus();
    return Refuse("the ", side, " counts add up to ", total, ", but the ", side,
                  " has ", tensor.numel(), " elements");
  }

  bool InPlace(const Tensor& in, Piece from, const Tensor& out,
               Piece to) const {
    const size_t element = SizeOf(in.dtype());
    if (Begin(in) + from.offset * element != Begin(out) + to.offset * element) {
      return false;
    }
    return uses_.in != uses_.out || request_.in_counts == request_.out_counts;
  }

  const Request& request_;
  const Uses uses_;
  const int rank_;
  const int size_;
};

absl::Status ValidateList(const Request& request, const PairCheck& check) {
  const bool reads = check.uses().in != Use::kNone;
  const bool writes = check.uses().out != Use::kNone;
  if (reads && writes && request.in.size() != request.out.size()) {
    return Refuse("there are ", request.in.size(), " inputs but ",
                  request.out.size(), " outputs");
  }
  const Tensor unused;
  std::vector<Access> accesses;
  for (size_t i = 0; i < (reads ? request.in : request.out).size(); ++i) {
    const Tensor& in = reads ? request.in[i] : unused;
    const Tensor& out = writes ? request.out[i] : unused;
    if (absl::Status status = check(in, out); !status.ok()) {
      return Refuse("tensor ", i, ": ", status.message());
    }
    if (Overlap(in, out)) {
      accesses.push_back({in.numel() > out.numel() ? &in : &out, true, i});
    } else {
      accesses.push_back({&in, false, i});
      accesses.push_back({&out, true, i});
    }
  }
  return CheckDisjoint(absl::MakeSpan(accesses));
}

absl::Status CheckSlices(std::string_view side, const Tensor& tensor,
                         absl::Span<const Slice> slices, int64_t row) {
  const int64_t rows = row == 0 ? INT64_MAX : tensor.numel() / row;
  for (const auto& [offset, count] : slices) {
    if (offset < 0 || count < 0 || count > rows - offset) {
      return Refuse("a slice of ", count, " rows from row ", offset,
                    " is outside the ", side, ", which has ", rows, " rows of ",
                    row, " elements");
    }
  }
  return absl::OkStatus();
}

absl::Status ValidateSliced(const Request& request, int size) {
  // A descriptor has 24 bits for it.
  constexpr size_t kMostSlices = 1 << 20;
  const auto& [sends, receives, row, noun] = *request.slicing;
  const Tensor& in = request.in[0];
  const Tensor& out = request.out[0];
  WEFT_RETURN_IF_ERROR(CheckAccess(in, /*written=*/false));
  WEFT_RETURN_IF_ERROR(CheckAccess(out, /*written=*/true));
  if (in.dtype() != out.dtype() || Overlap(in, out)) {
    return Refuse("the input ", in.ToString(), " and the output ",
                  out.ToString(), " must have one dtype, and not overlap");
  }
  if (sends.size() != receives.size() || sends.size() % size != 0 ||
      sends.size() / size > kMostSlices) {
    return Refuse("there are ", sends.size(), " slices to send and ",
                  receives.size(), " to receive; each of the ", size,
                  " ranks needs the same number of both, up to ", kMostSlices);
  }
  if (row < 0) return Refuse("a row cannot have ", row, " elements");
  WEFT_RETURN_IF_ERROR(CheckSlices("input", in, sends, row));
  WEFT_RETURN_IF_ERROR(CheckSlices("output", out, receives, row));

  std::vector<Slice> written(receives.begin(), receives.end());
  std::erase_if(written, [](const Slice& slice) { return slice.count == 0; });
  std::ranges::sort(written, {}, &Slice::offset);
  for (size_t i = 1; i < written.size(); ++i) {
    if (written[i].offset < written[i - 1].offset + written[i - 1].count) {
      return Refuse("two slices write row ", written[i].offset,
                    " of the output");
    }
  }
  return absl::OkStatus();
}

// Keeps both lists in `storage`, and points them there.
template <typename Storage, typename T>
void Keep(Storage& storage, absl::Span<const T>& a, absl::Span<const T>& b) {
  storage.reserve(a.size() + b.size());
  storage.insert(storage.end(), a.begin(), a.end());
  storage.insert(storage.end(), b.begin(), b.end());
  b = absl::MakeConstSpan(storage).subspan(a.size());
  a = absl::MakeConstSpan(storage).first(a.size());
}

}  // namespace

SavedRequest::SavedRequest(const Request& request) : request_(request) {
  Keep(tensors_, request_.in, request_.out);
  Keep(counts_, request_.in_counts, request_.out_counts);
  if (request.slicing == nullptr) return;
  slicing_ = *request.slicing;
  Keep(slices_, slicing_.sends, slicing_.receives);
  request_.slicing = &slicing_;
}

absl::StatusOr<Device*> DeviceOf(const Request& request, int rank) {
  const Uses uses = UsesOf(request.collective, rank == request.root);
  const Tensor* found = nullptr;
  Device* of_empty = &Device::Host();
  for (const auto& [use, side] :
       {std::pair(uses.in, request.in), std::pair(uses.out, request.out)}) {
    if (use == Use::kNone) continue;
    for (const Tensor& tensor : side) {
      if (tensor.numel() == 0) {
        if (!tensor.on_host()) of_empty = &tensor.device();
      } else if (found == nullptr) {
        found = &tensor;
      } else if (&found->device() != &tensor.device()) {
        return Refuse(
            "the tensors of a call must be on one device, but these "
            "are on ",
            found->device().name(), " and ", tensor.device().name());
      }
    }
  }
  return found == nullptr ? of_empty : &found->device();
}

absl::Status CheckAccess(const Tensor& tensor, bool written) {
  // Unlike the host, an accelerator faults on a misaligned element.
  if (!tensor.on_host() && Begin(tensor) % SizeOf(tensor.dtype()) != 0) {
    return Refuse(tensor.ToString(), " is not aligned to its element size");
  }
  if (written && tensor.read_only()) {
    return Refuse("the output ", tensor.ToString(), " is read-only");
  }
  if (tensor.numel() < 0 || (tensor.numel() > 0 && tensor.data() == nullptr)) {
    return Refuse(tensor.ToString(), " has no memory");
  }
  return absl::OkStatus();
}

absl::Status CheckDisjoint(absl::Span<Access> accesses) {
  std::ranges::sort(accesses, {},
                    [](const Access& access) { return Begin(*access.tensor); });
  // Of the tensors read and of those written so far, the one that ends last.
  const Access* furthest[2] = {};
  for (const Access& access : accesses) {
    for (const Access* earlier : furthest) {
      if (earlier != nullptr && (earlier->written || access.written) &&
          Overlap(*earlier->tensor, *access.tensor)) {
        return Refuse("tensors ", std::min(earlier->index, access.index),
                      " and ", std::max(earlier->index, access.index),
                      " overlap, and the call writes to one of them");
      }
    }
    const Access*& last = furthest[access.written ? 1 : 0];
    if (last == nullptr || End(*access.tensor) > End(*last->tensor)) {
      last = &access;
    }
  }
  return absl::OkStatus();
}

absl::Status Validate(const Request& request, int rank, int size) {
  if (request.collective == Collective::kBarrier) return absl::OkStatus();
  if (request.root < 0 || request.root >= size) {
    return Refuse("root ", request.root, " is out of range for a group of ",
                  size);
  }
  if (request.form == Form::kSliced) return ValidateSliced(request, size);
  const PairCheck check(request, rank, size);
  if (request.form == Form::kList) return ValidateList(request, check);
  if (request.in.empty()) return Refuse("there are no inputs to fold");
  for (const Tensor& in : request.in) {
    WEFT_RETURN_IF_ERROR(check(in, request.out[0]));
  }
  return absl::OkStatus();
}

}  // namespace weft
