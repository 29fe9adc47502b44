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
// and 3 run on the link worker while the caller runs 1 and 4 for other chunks,
// in buffers that are reused whatever the size of the message.
//
// Data may be on an accelerator. Stages 1 and 4 then run there, and the caller
// copies the pieces that cross to and from pinned memory, which also overlaps
// the crossing of other chunks. Other parts notice no difference.

#ifndef WEFT_HETER_PIPELINE_H_
#define WEFT_HETER_PIPELINE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/heter/link_worker.h"
#include "weft/heter/topology.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/core/scratch.h"
#include "weft/tensor/device/staging_buffer.h"

namespace weft::heter {

// The type of partial results. Each level rounds once, to the data's own type,
// except where an average could overflow it before the division.
DType PartialType(const Reduction& reduction);

// The methods are Backend's, and are called one at a time.
class Pipeline {
 public:
  // `inner` takes the memory of `device`, or of the host if that is null.
  Pipeline(const Topology& topology, Collectives& inner, Backend& cross,
           LinkWorker& link_worker, Device* device = nullptr);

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
  absl::Status Reserve(Plan& plan);
  absl::Status ReduceInside(const Plan& plan, int64_t chunk);
  absl::Status Cross(const Plan& plan, int64_t step);
  absl::Status SpreadInside(const Plan& plan, int64_t chunk);

  // Where the partial result of a wave is staged, and how long it is for
  // `rank`.
  MutableBytes Partial(const Plan& plan, int64_t chunk, size_t wave,
                       int rank) const;

  // The host memory in which the piece of a wave crosses.
  MutableBytes Crossing(const Plan& plan, int64_t chunk, size_t wave) const;

  // Copy those from the device before they cross, and to it afterwards.
  absl::Status Load(const Plan& plan, int64_t chunk);
  absl::Status Store(const Plan& plan, int64_t chunk);

  // Room for a few pieces where the data is.
  absl::StatusOr<MutableBytes> Workspace();

  const Topology& topology_;
  Collectives& inner_;
  Backend& cross_;
  LinkWorker& link_worker_;
  Device* const device_;
  const int rank_;
  const int local_rank_;
  const int local_size_;
  const int part_;
  const std::vector<std::vector<int>> waves_;

  // The caller's.
  Scratch partials_;
  Scratch widened_;
  Scratch workspace_;
  std::shared_ptr<void> device_workspace_;
  StagingBuffer staging_;  // During a call.
  std::vector<Bytes> inner_in_;
  std::vector<MutableBytes> inner_out_;
  // The link worker's.
  Scratch arrivals_;
  std::vector<Outgoing> sends_;
  std::vector<Incoming> receives_;
  std::vector<const void*> inputs_;
};

}  // namespace weft::heter

#endif  // WEFT_HETER_PIPELINE_H_
