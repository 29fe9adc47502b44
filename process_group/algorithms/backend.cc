// The default algorithms. Ranks talk to each other directly rather than around
// a ring. That moves the same bytes, but lets one rank see all the inputs of an
// element, so that it can combine them in rank order and round once.
// Calls that are small for their group go to ShortCalls instead.

#include "weft/process_group/backend.h"

#include <algorithm>
#include <utility>

#include "weft/base/status_macros.h"
#include "weft/process_group/device_backend.h"

namespace weft {

Backend::Backend(int rank, int size) : rank_(rank), size_(size) {}

Backend::~Backend() = default;

void Backend::Attach(std::unique_ptr<DeviceBackend> device_backend) {
  device_backend_ = std::move(device_backend);
}

void Backend::AbortAll() {
  Abort();
  if (device_backend_) device_backend_->Abort();
}

absl::Status Backend::Copy(Bytes from, std::byte* to) {
  CopyBytes(from, to);
  return absl::OkStatus();
}

// Every rank gets every payload, so together they are held to 64 KiB. One no
// longer than a descriptor may always ride.
size_t Backend::inline_limit() const {
  return std::max<size_t>((64 << 10) / std::max(size_ - 1, 1), EncodedSize(0));
}

size_t Backend::header_room() const {
  return EncodedSize(std::max(inline_limit(), kMaxReasonSize));
}

absl::Status Backend::RunBatch() {
  absl::Status status = Transfer(Channel::kCollective, sends_, receives_);
  sends_.clear();
  receives_.clear();
  return status;
}

absl::Status Backend::ExchangeHeaders(const CallHeader& mine,
                                      absl::Span<CallHeader> all) {
  return short_calls_.ExchangeHeaders(mine, all);
}

void Backend::Fold(const Reduction& reduction,
                   absl::Span<const void* const> inputs, void* out,
                   size_t count) {
  Reduce(reduction, inputs, out, count);
}

// The root gives each other rank one share of a block, and they pass their
// shares to each other while the root hands out the next block. No rank sends
// more than the size of the data.
absl::Status Backend::Broadcast(MutableBytes data, int root) {
  if (size_ == 1) return absl::OkStatus();
  if (Bruck::Pays(size_, Share(data, 0, size_).size())) {
    return short_calls_.Broadcast(data, root);
  }
  const size_t block_size = step_size() * (size_ - 1);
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

absl::Status Backend::AllGather(Bytes in, absl::Span<const MutableBytes> out) {
  if (Bruck::Pays(size_, Longest(out))) return short_calls_.AllGather(in, out);
  CopyBytes(in, out[rank_].data());
  for (int peer = 0; peer < size_; ++peer) {
    if (peer == rank_) continue;
    sends_.push_back({peer, in});
    receives_.push_back({peer, out[peer]});
  }
  return RunBatch();
}

absl::Status Backend::AllToAll(absl::Span<const Bytes> in,
                               absl::Span<const MutableBytes> out,
                               size_t longest) {
  return Bruck::Pays(size_, longest) ? short_calls_.AllToAll(in, out, longest)
                                     : PairwiseAllToAll(in, out, longest);
}

// Goes in steps, so that a rank working in place sets aside only one step's
// worth of what is about to be overwritten.
absl::Status Backend::PairwiseAllToAll(absl::Span<const Bytes> in,
                                       absl::Span<const MutableBytes> out,
                                       size_t longest) {
  CopyBytes(in[rank_], out[rank_].data());
  const size_t step = std::min(step_size(), longest);
  for (size_t offset = 0; offset < longest; offset += step) {
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      Bytes from = Window(in[peer], offset, step);
      const MutableBytes to = Window(out[peer], offset, step);
      if (!to.empty() && from.data() == to.data()) {
        std::byte* const aside =
            scratch_.Get(step * size_).data() + step * peer;
        CopyBytes(from, aside);
        from = Bytes(aside, from.size());
      }
      sends_.push_back({peer, from});
      receives_.push_back({peer, to});
    }
    WEFT_RETURN_IF_ERROR(RunBatch());
  }
  return absl::OkStatus();
}

// Goes in steps, so that a peer that stages its memory can follow.
absl::Status Backend::Exchange(absl::Span<const Outgoing> sends,
                               absl::Span<const Incoming> receives) {
  for (Step& step : CutIntoSteps(sends, receives, size_, step_size())) {
    const Step own = step.TakeOwn(rank_);
    for (size_t i = 0; i < own.sends.size(); ++i) {
      CopyBytes(own.sends[i].data, own.receives[i].data.data());
    }
    WEFT_RETURN_IF_ERROR(
        Transfer(Channel::kCollective, step.sends, step.receives));
  }
  return absl::OkStatus();
}

absl::Status Backend::ReduceScatter(absl::Span<const Bytes> in,
                                    MutableBytes out,
                                    const Reduction& reduction) {
  const size_t longest = Longest(in);
  if (Bruck::Pays(size_, longest)) {
    return short_calls_.ReduceScatter(in, out, reduction);
  }
  const size_t step = std::min(step_size(), longest);
  const MutableBytes scratch = scratch_.Get(step * size_);
  inputs_.resize(size_);
  for (size_t offset = 0; offset < longest; offset += step) {
    const MutableBytes result = Window(out, offset, step);
    for (int peer = 0; peer < size_; ++peer) {
      const Bytes piece = Window(in[peer], offset, step);
      if (peer == rank_) {
        inputs_[peer] = piece.data();
        continue;
      }
      sends_.push_back({peer, piece});
      receives_.push_back({peer, scratch.subspan(step * peer, result.size())});
      inputs_[peer] = receives_.back().data.data();
    }
    WEFT_RETURN_IF_ERROR(RunBatch());
    Reduce(reduction, inputs_, result.data(),
           result.size() / SizeOf(reduction.from));
  }
  return absl::OkStatus();
}

// Each rank reduces one share of every block. A step carries the inputs of one
// block to their reducers, and the results of the block before from them.
absl::Status Backend::ReduceTo(int root, Bytes in, MutableBytes out,
                               const Reduction& reduction) {
  if (Bruck::Pays(size_, Share(in, 0, size_).size())) {
    return short_calls_.ReduceTo(root, in, out, reduction);
  }
  const auto wants = [&](int rank) {
    return root == kEveryRank || root == rank;
  };
  const size_t block_size = step_size() * size_;
  const size_t room = Share(in.subspan(0, block_size), 0, size_).size();
  const MutableBytes scratch = scratch_.Get(room * size_);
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

absl::Status Backend::ReduceJoined(int root, absl::Span<const Bytes> in,
                                   absl::Span<const MutableBytes> out,
                                   const Reduction& reduction) {
  const MutableBytes joined = joined_.Get(TotalSize(in));
  std::byte* place = joined.data();
  for (const Bytes piece : in) {
    CopyBytes(piece, std::exchange(place, place + piece.size()));
  }
  WEFT_RETURN_IF_ERROR(
      ReduceTo(root, joined, out.empty() ? MutableBytes() : joined, reduction));
  Bytes rest = joined;
  for (const MutableBytes piece : out) {
    CopyBytes(rest.first(piece.size()), piece.data());
    rest.remove_prefix(piece.size());
  }
  return absl::OkStatus();
}

}  // namespace weft
