#include "weft/process_group/ccl/queued_collectives.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/base/status_macros.h"
#include "weft/tensor/device/buffer_pool.h"

namespace weft::ccl {
namespace {

// The same on every rank, whose pieces lie at the same offsets.
template <typename Pieces>
bool AreEven(const Pieces& pieces) {
  for (size_t i = 1; i < pieces.size(); ++i) {
    if (pieces[i].size() != pieces[0].size() ||
        pieces[i].data() != pieces[i - 1].end()) {
      return false;
    }
  }
  return true;
}

// The partial result of an average is a sum.
ReduceOp OperatorOf(const Reduction& reduction) {
  return reduction.op == ReduceOp::kAvg && reduction.divisor == 1
             ? ReduceOp::kSum
             : reduction.op;
}

// Deals the n-th message of each peer into round n. Both of its ends do, so no
// round waits for a later one.
template <typename Message>
void Deal(std::vector<Message> Step::* side, const Step& all, int ranks,
          std::vector<Step>& rounds) {
  std::vector<size_t> dealt(ranks);
  for (const Message& message : all.*side) {
    const size_t round = dealt[message.peer]++;
    if (round == rounds.size()) rounds.emplace_back();
    (rounds[round].*side).push_back(message);
  }
}

}  // namespace

absl::Status QueuedCollectives::Run(
    absl::FunctionRef<absl::Status(Collectives&)> body) {
  absl::Status status = body(*this);
  status.Update(Flush());
  return status;
}

absl::StatusOr<Library*> QueuedCollectives::InGroup() {
  if (!open_) WEFT_RETURN_IF_ERROR(library_.StartGroup());
  open_ = true;
  return &library_;
}

absl::Status QueuedCollectives::Flush() {
  return std::exchange(open_, false) ? library_.EndGroup() : absl::OkStatus();
}

absl::Status QueuedCollectives::Copy(Bytes from, std::byte* to) {
  if (from.empty() || from.data() == to) return absl::OkStatus();
  return stream_.Copy(from.data(), to, from.size());
}

absl::Status QueuedCollectives::Swap(int peer, Bytes out, MutableBytes in) {
  if (peer == rank_) return Copy(out, in.data());
  const size_t most = traits_.max_count;
  for (size_t offset = 0; offset < out.size(); offset += most)
    noted_.sends.push_back({peer, out.subspan(offset, most)});
  for (size_t offset = 0; offset < in.size(); offset += most)
    noted_.receives.push_back({peer, in.subspan(offset, most)});
  return absl::OkStatus();
}

absl::Status QueuedCollectives::Post() {
  const Step all = std::exchange(noted_, {});
  if (all.sends.empty() && all.receives.empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(Library* const library, InGroup());
  if (traits_.takes_repeated_peers) {
    return library->Exchange(queue_, all.sends, all.receives);
  }
  std::vector<Step> rounds;
  Deal(&Step::sends, all, size_, rounds);
  Deal(&Step::receives, all, size_, rounds);
  for (const auto& [sends, receives] : rounds) {
    WEFT_RETURN_IF_ERROR(library->Exchange(queue_, sends, receives));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::byte*> QueuedCollectives::Aside() {
  if (aside_ == nullptr) {
    WEFT_ASSIGN_OR_RETURN(
        aside_, BufferPool::Of(stream_.device())
                    ->Take(BufferPool::Memory::kDevice, step() * size_));
  }
  return static_cast<std::byte*>(aside_.get());
}

absl::Status QueuedCollectives::Broadcast(MutableBytes data, int root) {
  for (size_t offset = 0; offset < data.size(); offset += traits_.max_count) {
    WEFT_ASSIGN_OR_RETURN(Library* const library, InGroup());
    WEFT_RETURN_IF_ERROR(library->Broadcast(
        queue_, data.subspan(offset, traits_.max_count), root));
  }
  return absl::OkStatus();
}

absl::Status QueuedCollectives::AllGather(Bytes in,
                                          absl::Span<const MutableBytes> out) {
  if (!in.empty() && AreEven(out) && in.size() <= traits_.max_count / size_) {
    WEFT_ASSIGN_OR_RETURN(Library* const library, InGroup());
    return library->AllGather(queue_, in, out[0].data());
  }
  for (int peer = 0; peer < size_; ++peer) {
    WEFT_RETURN_IF_ERROR(Swap(peer, in, out[peer]));
  }
  return Post();
}

// A rank that works in place first sets aside what it sends. So that this takes
// bounded memory, every rank cuts its pieces into the same steps.
absl::Status QueuedCollectives::AllToAll(absl::Span<const Bytes> in,
                                         absl::Span<const MutableBytes> out,
                                         size_t /*longest*/) {
  const size_t end = std::max(Longest(in), Longest(out));
  for (size_t offset = 0; offset < end; offset += step()) {
    bool in_place = false;
    for (int peer = 0; peer < size_; ++peer) {
      Bytes from = Window(in[peer], offset, step());
      const MutableBytes to = Window(out[peer], offset, step());
      if (peer != rank_ && !to.empty() && from.data() == to.data()) {
        in_place = true;
        WEFT_ASSIGN_OR_RETURN(std::byte* const room, Aside());
        std::byte* const aside = room + step() * peer;
        WEFT_RETURN_IF_ERROR(Copy(from, aside));
        from = Bytes(aside, from.size());
      }
      WEFT_RETURN_IF_ERROR(Swap(peer, from, to));
    }
    WEFT_RETURN_IF_ERROR(Post());
    if (in_place) WEFT_RETURN_IF_ERROR(Flush());
  }
  return absl::OkStatus();
}

absl::Status QueuedCollectives::Exchange(absl::Span<const Outgoing> sends,
                                         absl::Span<const Incoming> receives) {
  Step all = {{sends.begin(), sends.end()}, {receives.begin(), receives.end()}};
  const Step own = all.TakeOwn(rank_);
  // Sizes that differ are the agreement check's to report.
  for (size_t i = 0; i < own.sends.size(); ++i) {
    const MutableBytes to = own.receives[i].data;
    WEFT_RETURN_IF_ERROR(
        Copy(own.sends[i].data.subspan(0, to.size()), to.data()));
  }
  for (const auto& [peer, data] : all.sends)
    WEFT_RETURN_IF_ERROR(Swap(peer, data, {}));
  for (const auto& [peer, data] : all.receives)
    WEFT_RETURN_IF_ERROR(Swap(peer, {}, data));
  return Post();
}

absl::Status QueuedCollectives::ReduceScatter(absl::Span<const Bytes> in,
                                              MutableBytes out,
                                              const Reduction& reduction) {
  const size_t count = out.size() / SizeOf(reduction.from);
  if (count > 0 && AreEven(in) && count <= traits_.max_count / size_) {
    WEFT_ASSIGN_OR_RETURN(Library* const library, InGroup());
    return library->ReduceScatter(queue_, in[0].data(), out.data(), count,
                                  reduction.from, OperatorOf(reduction));
  }
  for (int root = 0; root < size_; ++root) {
    WEFT_RETURN_IF_ERROR(ReduceTo(
        root, in[root], root == rank_ ? out : MutableBytes(), reduction));
  }
  return absl::OkStatus();
}

absl::Status QueuedCollectives::ReduceTo(int root, Bytes in, MutableBytes out,
                                         const Reduction& reduction) {
  const DType dtype = reduction.from;
  const ReduceOp op = OperatorOf(reduction);
  // A library that wants an output everywhere may write to it.
  const bool lends = root != kEveryRank && !traits_.takes_null_output;
  const size_t most = std::min(traits_.max_count * SizeOf(dtype),
                               lends ? step() * size_ : in.size());
  for (size_t offset = 0; offset < in.size(); offset += most) {
    const Bytes from = in.subspan(offset, most);
    std::byte* to = Window(out, offset, most).data();
    if (lends && root != rank_) {
      WEFT_ASSIGN_OR_RETURN(to, Aside());
    }
    const size_t count = from.size() / SizeOf(dtype);
    WEFT_ASSIGN_OR_RETURN(Library* const library, InGroup());
    WEFT_RETURN_IF_ERROR(
        root == kEveryRank
            ? library->AllReduce(queue_, from.data(), to, count, dtype, op)
            : library->Reduce(queue_, from.data(), to, count, dtype, op, root));
  }
  return absl::OkStatus();
}

}  // namespace weft::ccl
