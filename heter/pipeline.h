// The one algorithm behind heter's reductions, broadcast and all-gather.
//
// Data is cut into chunks, and each chunk into one piece for each rank, which
// that rank owns. A chunk then goes through up to four stages:
//
//   1. Inside each part, every piece is reduced onto its owner or its deputy.
//   2. Deputies send these partial results to the owners, which combine them.
//   3. Owners send their pieces to one deputy in each other part.
//   4. Inside each part, owners and deputies share them with everyone.
//
// So a piece crosses between two parts at most once in each direction. Stages 2
// and 3 run on the courier while the caller runs 1 and 4 for other chunks, in
// buffers that are reused whatever the size of the message.

#ifndef WEFT_HETER_PIPELINE_H_
#define WEFT_HETER_PIPELINE_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/heter/courier.h"
#include "weft/heter/topology.h"
#include "weft/process_group/backend.h"

namespace weft::heter {

// The type of partial results. Each level rounds once, to the data's own type,
// except where an average could overflow it before the division.
DType PartialType(const Reduction& reduction);

// The methods are Backend's, and are called one at a time.
class Pipeline {
 public:
  Pipeline(const Topology& topology, Backend& inner, Backend& cross,
           Courier& courier);

  absl::Status Broadcast(MutableBytes data, int root);
  absl::Status AllGather(Bytes in, absl::Span<const MutableBytes> out);
  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction);
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction);

 private:
  struct Plan;

  // The most that a rank owns of one chunk.
  size_t PieceSize(const Reduction* reduction) const;

  // The size of a chunk of contiguous data that `part` owns, or all parts if
  // that is negative; and the piece of such a chunk that `rank` owns.
  size_t ChunkSize(int part, const Reduction* reduction) const;
  template <typename T>
  absl::Span<T> Owned(absl::Span<T> chunk, int part, int rank) const;

  absl::Status Run(Plan& plan);
  absl::Status ReduceInside(const Plan& plan, int64_t chunk);
  absl::Status Cross(const Plan& plan, int64_t step);
  absl::Status SpreadInside(const Plan& plan, int64_t chunk, size_t first_wave);

  // Where the partial result of a wave is staged, and how long it is for
  // `rank`.
  MutableBytes Partial(const Plan& plan, int64_t chunk, size_t wave,
                       int rank) const;

  const Topology& topology_;
  Backend& inner_;
  Backend& cross_;
  Courier& courier_;
  const int rank_;
  const int part_;
  const std::vector<std::vector<int>> waves_;

  // The caller's.
  Scratch partials_;
  Scratch widened_;
  Scratch results_;
  std::vector<Bytes> inner_in_;
  std::vector<MutableBytes> inner_out_;
  // The courier's.
  Scratch arrivals_;
  std::vector<Outgoing> sends_;
  std::vector<Incoming> receives_;
  std::vector<const void*> inputs_;
};

}  // namespace weft::heter

#endif  // WEFT_HETER_PIPELINE_H_
