// The collectives for any backend, on its Transfer and Fold alone. Each has a
// file, and two forms:
//
//  - Direct: ranks talk to each other rather than around a ring. That moves the
//    same bytes, but lets one rank see all the inputs of an element, so that it
//    can combine them in rank order and round once.
//  - Forwarded, for calls that are small for their group: a rank sends a
//    logarithmic number of messages. An element's inputs still all come to one
//    rank. No piece or share may be longer than Bruck::kMaxPiece.
//
// Small broadcasts and reductions in large groups have a third form, in which a
// rank's bytes do not grow with the group either.

#ifndef WEFT_PROCESS_GROUP_ALGORITHMS_ALGORITHMS_H_
#define WEFT_PROCESS_GROUP_ALGORITHMS_ALGORITHMS_H_

#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/algorithms/bruck.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/collectives.h"
#include "weft/process_group/core/scratch.h"

namespace weft {

class Backend;

// The arguments are those of Backend's methods. One call at a time.
class Algorithms {
 public:
  // A call on up to this many bytes in all, among more than kLargeGroup ranks,
  // is worth more rounds if those spare its busiest rank.
  static constexpr size_t kSmallCall = 64 << 10;
  static constexpr int kLargeGroup = 64;

  // The most ranks whose inputs to such a call come to one rank.
  static constexpr int kWidestRow = 256;

  Algorithms(Backend& backend, int rank, int size)
      : backend_(backend), rank_(rank), size_(size) {}

  // Among some of the backend's ranks, which here go by their places in
  // `peers`.
  Algorithms(Backend& backend, int place, std::vector<int> peers)
      : Algorithms(backend, place, static_cast<int>(peers.size())) {
    peers_ = std::move(peers);
  }

  // backend.cc, where these choose among the forms below
  absl::Status Broadcast(MutableBytes data, int root);
  absl::Status AllGather(Bytes in, absl::Span<const MutableBytes> out);
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction);

  // all_gather.cc. `room` bounds an encoded header; Bruck describes the rest.
  absl::Status ExchangeHeaders(absl::Span<const CallHeader> mine,
                               absl::Span<const int> firsts, size_t room,
                               absl::Span<CallHeader> all);
  absl::Status DirectAllGather(Bytes in, absl::Span<const MutableBytes> out);
  absl::Status ForwardedAllGather(Bytes in, absl::Span<const MutableBytes> out);

  // all_to_all.cc
  absl::Status DirectAllToAll(absl::Span<const Bytes> in,
                              absl::Span<const MutableBytes> out,
                              size_t longest);
  absl::Status ForwardedAllToAll(absl::Span<const Bytes> in,
                                 absl::Span<const MutableBytes> out,
                                 size_t longest);
  absl::Status Exchange(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives);

  // broadcast.cc
  absl::Status DirectBroadcast(MutableBytes data, int root);
  absl::Status ForwardedBroadcast(MutableBytes data, int root);
  absl::Status TreeBroadcast(MutableBytes data, int root);

  // reduce_scatter.cc
  absl::Status DirectReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                                   const Reduction& reduction);
  absl::Status ForwardedReduceScatter(absl::Span<const Bytes> in,
                                      MutableBytes out,
                                      const Reduction& reduction);

  // reduce.cc, for all-reduce too
  absl::Status DirectReduce(int root, Bytes in, MutableBytes out,
                            const Reduction& reduction);
  absl::Status ForwardedReduce(int root, Bytes in, MutableBytes out,
                               const Reduction& reduction);

  // reduce_by_rows.cc, for a small call among more than kWidestRow ranks
  absl::Status ReduceByRows(int root, Bytes in, MutableBytes out,
                            const Reduction& reduction);

 private:
  int PeerOf(int rank) const { return peers_.empty() ? rank : peers_[rank]; }

  absl::Status Transfer(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives);

  // Runs, and empties, the batch in `sends_` and `receives_`.
  absl::Status RunBatch() {
    absl::Status status = Transfer(sends_, receives_);
    sends_.clear();
    receives_.clear();
    return status;
  }

  auto Round() {
    return [this](absl::Span<const Outgoing> sends,
                  absl::Span<const Incoming> receives) {
      return Transfer(sends, receives);
    };
  }

  // Deals `pieces`, and checks that `expected(rank)` bytes came from each rank.
  absl::Status Deal(absl::Span<const Bytes> pieces, size_t longest,
                    absl::FunctionRef<size_t(int rank)> expected);

  // Gathers into `scratch` pieces of the sizes in `shape`, which it does not
  // touch.
  absl::Status Gather(Bytes in, absl::Span<const MutableBytes> shape,
                      Scratch& scratch);

  // Copies what was dealt or gathered.
  void CopyOut(absl::Span<const MutableBytes> out) const {
    for (int rank = 0; rank < size_; ++rank) {
      CopyBytes(bruck_.from(rank), out[rank].data());
    }
  }

  // Cuts `in` into `in_`, and `out` into `out_`, with a share for each rank.
  void CutShares(Bytes in, MutableBytes out) {
    in_.resize(size_);
    out_.resize(size_);
    for (int rank = 0; rank < size_; ++rank) {
      in_[rank] = Share(in, rank, size_);
      out_[rank] = Share(out, rank, size_);
    }
  }

  void FormRowAndColumn();

  // Adds what the row has dealt to its column's accumulator. Only the last row
  // gets a `result`.
  absl::Status ReduceColumn(MutableBytes result, const Reduction& reduction);

  Backend& backend_;
  const int rank_;
  const int size_;
  const size_t step_size_ = StepSize(size_);
  Bruck bruck_{rank_, size_};
  std::vector<int> peers_;  // Empty if these are all of the backend's ranks.

  // From the first ReduceByRows on.
  std::unique_ptr<Algorithms> row_;
  std::unique_ptr<Algorithms> column_;

  // Kept between calls, so that they stop allocating.
  Scratch headers_;
  std::vector<Outgoing> sends_;
  std::vector<Incoming> receives_;
  std::vector<Bytes> in_;
  std::vector<MutableBytes> out_;
  std::vector<const void*> inputs_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_ALGORITHMS_ALGORITHMS_H_
