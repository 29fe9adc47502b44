#include "weft/process_group/mpi/reducer.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "weft/base/status_macros.h"
#include "weft/process_group/core/copy.h"

namespace weft::mpi {
namespace {

// A block is dealt, then reduced, then collected, a step apart. Two ranks move
// no more data by each reducing all of it, and then have nothing to collect.
class Reducer {
 public:
  // Blocks take turns in two slots, each with these cells for every rank.
  enum Cell { kDeparting, kArriving, kResult, kCells };
  static constexpr size_t kSlots = 2;

  Reducer(BounceBuffer& bounce_buffer, int rank, int size, int root, Bytes in,
          MutableBytes out)
      : bounce_buffer_(bounce_buffer),
        inputs_(size),
        rank_(rank),
        size_(size),
        root_(root),
        memory_(bounce_buffer.memory()),
        in_(in),
        out_(out),
        writer_(out.size(), in.data() == out.data()),
        cell_size_(memory_.size() / (kSlots * kCells * size_)),
        block_size_(is_pair() ? cell_size_ : cell_size_ * size_) {}

  absl::Status Run(const Reduction& reduction) {
    const size_t blocks = (in_.size() + block_size_ - 1) / block_size_;
    for (size_t step = 0; step < blocks + 2; ++step) {
      if (step < blocks) WEFT_RETURN_IF_ERROR(Deal(step));
      if (step >= 1 && step <= blocks) {
        WEFT_RETURN_IF_ERROR(Combine(step - 1, reduction));
      }
      if (step >= 2 && !is_pair()) WEFT_RETURN_IF_ERROR(Collect(step - 2));
    }
    for (size_t slot = 0; slot < kSlots; ++slot) {
      WEFT_RETURN_IF_ERROR(bounce_buffer_.Wait(Batch(slot, kDeparting)));
    }
    return absl::OkStatus();
  }

 private:
  static_assert(kSlots * kCells <= BounceBuffer::kBatches);

  bool is_pair() const { return size_ == 2; }
  bool Wants(int rank) const {
    return root_ == Collectives::kEveryRank || root_ == rank;
  }

  // The part of a block that `rank` reduces.
  template <typename T>
  absl::Span<T> Part(absl::Span<T> data, size_t block, int rank) const {
    data = Window(data, block * block_size_, block_size_);
    if (is_pair()) return Wants(rank) ? data : absl::Span<T>();
    return Share(data, rank, size_);
  }

  static int Batch(size_t block, Cell cell) {
    return static_cast<int>(block % kSlots * kCells + cell);
  }

  MutableBytes At(size_t block, Cell cell, int rank, size_t size) const {
    return memory_.subspan((Batch(block, cell) * size_ + rank) * cell_size_,
                           size);
  }

  // Each rank starts with the next, so that they do not all turn to one.
  template <typename Visit>
  void ForEachPeer(Visit visit) const {
    for (int i = 1; i < size_; ++i) visit((rank_ + i) % size_);
  }

  absl::Status Deal(size_t block) {
    WEFT_RETURN_IF_ERROR(bounce_buffer_.Wait(Batch(block, kDeparting)));
    const size_t own_size = Part(in_, block, rank_).size();
    ForEachPeer([&](int peer) {
      const Bytes part = Part(in_, block, peer);
      const MutableBytes staged = At(block, kDeparting, peer, part.size());
      CopyInVectors(part, staged.data());
      bounce_buffer_.Send(Batch(block, kDeparting), {peer, staged});
      bounce_buffer_.Receive(Batch(block, kArriving),
                             {peer, At(block, kArriving, peer, own_size)});
    });
    return absl::OkStatus();
  }

  absl::Status Combine(size_t block, const Reduction& reduction) {
    WEFT_RETURN_IF_ERROR(bounce_buffer_.Wait(Batch(block, kArriving)));
    const Bytes own = Part(in_, block, rank_);
    ForEachPeer([&](int peer) {
      inputs_[peer] = At(block, kArriving, peer, own.size()).data();
    });
    inputs_[rank_] = own.data();
    const auto reduce_into = [&](MutableBytes result) {
      Reduce(reduction, inputs_, result.data(),
             own.size() / SizeOf(reduction.from));
      return result;
    };
    if (is_pair()) {
      const MutableBytes to = Part(out_, block, rank_);
      if (writer_.large()) {
        // Writing the result out overlaps with fetching what is dealt next.
        writer_.Write(reduce_into(At(block, kArriving, 1 - rank_, to.size())),
                      to.data(), Part(in_, block + 2, rank_));
      } else {
        reduce_into(to);
      }
      return absl::OkStatus();
    }

    const Bytes result = reduce_into(At(block, kResult, rank_, own.size()));
    ForEachPeer([&](int peer) {
      const size_t size = Part(out_, block, peer).size();
      if (Wants(peer))
        bounce_buffer_.Send(Batch(block, kResult), {peer, result});
      bounce_buffer_.Receive(Batch(block, kResult),
                             {peer, At(block, kResult, peer, size)});
    });
    return absl::OkStatus();
  }

  absl::Status Collect(size_t block) {
    WEFT_RETURN_IF_ERROR(bounce_buffer_.Wait(Batch(block, kResult)));
    for (int rank = 0; rank < size_; ++rank) {
      const MutableBytes to = Part(out_, block, rank);
      writer_.Write(At(block, kResult, rank, to.size()), to.data());
    }
    return absl::OkStatus();
  }

  BounceBuffer& bounce_buffer_;
  std::vector<const void*> inputs_;
  const int rank_;
  const int size_;
  const int root_;
  const MutableBytes memory_;
  const Bytes in_;
  const MutableBytes out_;
  const OutputWriter writer_;
  const size_t cell_size_;
  const size_t block_size_;
};

}  // namespace

size_t ReducerMemory(int ranks, size_t size) {
  // A cell holds one message. A short call needs no more than its part.
  const size_t share = (size_t{1} << 20) / ranks / kCacheLine * kCacheLine;
  const size_t part = (ranks == 2 ? size : size / ranks) + kCacheLine;
  const size_t cell = std::min(std::clamp<size_t>(share, 16 << 10, 256 << 10),
                               std::bit_ceil(part));
  return Reducer::kSlots * Reducer::kCells * ranks * cell;
}

absl::Status RunReducer(BounceBuffer& bounce_buffer, int rank, int ranks,
                        int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) {
  return Reducer(bounce_buffer, rank, ranks, root, in, out).Run(reduction);
}

}  // namespace weft::mpi
