// The default algorithms for calls that are small for their group: a rank sends
// a logarithmic number of messages, where the direct ones send one to each.
//
// An element's inputs still all come to one rank, which folds them in order.

#ifndef WEFT_PROCESS_GROUP_ALGORITHMS_SHORT_CALLS_H_
#define WEFT_PROCESS_GROUP_ALGORITHMS_SHORT_CALLS_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/algorithms/bruck.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/call_header.h"
#include "weft/tensor/reduce.h"

namespace weft {

class Backend;

// The methods are those of Backend, and use only its Transfer and Fold. Except
// in ExchangeHeaders, no piece or share may be longer than Bruck::kMaxPiece.
class ShortCalls {
 public:
  ShortCalls(Backend& backend, int rank, int size);

  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all);

  absl::Status Broadcast(MutableBytes data, int root);
  absl::Status AllGather(Bytes in, absl::Span<const MutableBytes> out);
  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out, size_t longest);
  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction);
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction);

 private:
  auto Round();

  // Deals `pieces`, and checks that `expected(rank)` bytes came from each rank.
  absl::Status Deal(absl::Span<const Bytes> pieces, size_t longest,
                    absl::FunctionRef<size_t(int rank)> expected);

  // Gathers pieces of the sizes in `shape`, which it does not touch.
  absl::Status Gather(Bytes in, absl::Span<const MutableBytes> shape);

  // Copies what was dealt or gathered.
  void CopyOut(absl::Span<const MutableBytes> out) const;

  // Cuts `in` into `in_`, and `out` into `out_`, with a share for each rank.
  void CutShares(Bytes in, MutableBytes out);

  Backend& backend_;
  const int rank_;
  const int size_;
  Bruck bruck_;

  // Kept between calls, so that they stop allocating.
  Scratch headers_;
  Scratch gathered_;
  Scratch result_;
  std::vector<Bytes> in_;
  std::vector<MutableBytes> out_;
  std::vector<const void*> inputs_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_ALGORITHMS_SHORT_CALLS_H_
