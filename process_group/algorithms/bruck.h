// All-gather and all-to-all in a logarithmic number of rounds, after Bruck et
// al. (1997), for data so short that the cost lies in the number of messages.
//
// Write the distance from one rank to another in some radix. Each round covers
// one digit, with one message for each value that the digit can have. So up to
// kMaxRadix ranks talk directly in one round, and 256 ranks take three rounds
// and 17 messages each. No two of a rank's messages have the same peer.
//
// Data is only forwarded, never combined, so reductions can keep their order.

#ifndef WEFT_PROCESS_GROUP_ALGORITHMS_BRUCK_H_
#define WEFT_PROCESS_GROUP_ALGORITHMS_BRUCK_H_

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/collectives.h"
#include "weft/process_group/core/scratch.h"

namespace weft {

// One call at a time. Calls allocate nothing once their buffers exist.
class Bruck {
 public:
  static constexpr int kMaxRadix = 8;

  // The longest piece that Deal takes.
  static constexpr size_t kMaxPiece = 2 << 10;

  // Whether pieces of up to `longest` bytes, one for each of `size` ranks, are
  // better forwarded than sent directly.
  static constexpr bool Pays(int size, size_t longest) {
    return size > kMaxRadix && longest <= kMaxPiece;
  }

  // Runs one round, as Backend::Transfer would.
  using Round = absl::FunctionRef<absl::Status(absl::Span<const Outgoing>,
                                               absl::Span<const Incoming>)>;

  Bruck(int rank, int size);

  // Gives every rank's piece to every rank, and sends about as many bytes as it
  // receives. `space` has room for them all, and starts with this rank's.
  absl::Status Gather(MutableBytes space,
                      absl::FunctionRef<size_t(int rank)> size_of, Round round);

  // Gather for call headers, which travel in runs (see header_runs.h). `space`
  // has equal room for each header, enough for the largest, so that ranks that
  // disagree cannot overrun a receive. Where each receive lies in it depends on
  // nothing else.
  absl::Status ExchangeHeaders(const CallHeader& mine, MutableBytes space,
                               absl::Span<CallHeader> all, Round round) {
    return ExchangeHeaders({&mine, 1}, {}, space, all, round);
  }

  // For ranks that have several each. Those of rank r start at `firsts[r]` in
  // `all`, or at r if that is empty.
  absl::Status ExchangeHeaders(absl::Span<const CallHeader> mine,
                               absl::Span<const int> firsts, MutableBytes space,
                               absl::Span<CallHeader> all, Round round);

  // Takes `pieces[r]` to rank r. `longest` bounds those of every rank. A piece
  // travels in each round in which its distance has a digit that is not zero.
  absl::Status Deal(absl::Span<const Bytes> pieces, size_t longest,
                    Round round);

  // What came from `rank` in the last Gather or Deal. This rank's own is not a
  // copy.
  Bytes from(int rank) const { return arrived_[rank]; }

 private:
  // The rank that is `distance` after this one, or before it if negative.
  int At(int distance) const { return (rank_ + size_ + distance) % size_; }

  // The ranks whose pieces a gather holds one round after it held `held`.
  int Reach(int held) const { return std::min(held * radix_, size_); }

  const int rank_;
  const int size_;
  int rounds_ = 0;
  int radix_ = 2;

  std::vector<Bytes> arrived_;  // By rank.
  std::vector<Bytes> held_;     // In Deal, by distance.
  std::vector<Outgoing> sends_;
  std::vector<Incoming> receives_;
  Scratch bundles_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_ALGORITHMS_BRUCK_H_
