#include "weft/moe/routing.h"

#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/moe/arguments.h"
#include "weft/moe/kernels/unaligned.h"
#include "weft/moe/plan/capacity.h"
#include "weft/moe/workspace.h"

namespace weft::moe {
namespace {

enum class Wanted { kCounts, kPositions };

absl::StatusOr<Tensor> Tally(Wanted wanted, const Tensor& ids, int64_t experts,
                             const RunOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckExperts(experts));
  WEFT_RETURN_IF_ERROR(CheckIdType(ids));
  WEFT_ASSIGN_OR_RETURN(const auto workspace,
                        Workspace::Create(ids.device(), options));
  const Kernels& kernels = workspace->kernels();
  Stream& stream = workspace->stream();
  WEFT_ASSIGN_OR_RETURN(const Tensor in, workspace->Read(ids));
  const Ids view = {in.data(), in.dtype() == DType::kInt64, in.numel(),
                    experts};
  const auto integers = [](const Tensor& tensor) {
    return static_cast<int64_t*>(tensor.data());
  };

  WEFT_ASSIGN_OR_RETURN(const Tensor counts,
                        workspace->NewOutput(DType::kInt64, {view.bins()}));
  WEFT_ASSIGN_OR_RETURN(const Tensor bins, workspace->Write(counts));
  WEFT_RETURN_IF_ERROR(kernels.Count(view, integers(bins), stream));
  Tensor positions;
  if (wanted == Wanted::kPositions) {
    WEFT_ASSIGN_OR_RETURN(positions,
                          workspace->NewOutput(DType::kInt64, {view.count}));
    WEFT_ASSIGN_OR_RETURN(const Tensor sorted, workspace->Write(positions));
    WEFT_ASSIGN_OR_RETURN(const int64_t bytes,
                          kernels.SortScratch(view, stream.device()));
    WEFT_ASSIGN_OR_RETURN(const Tensor scratch,
                          workspace->Scratch(DType::kUint8, {bytes}));
    WEFT_RETURN_IF_ERROR(
        kernels.Sort(view, integers(sorted), scratch.data(), stream));
  }
  WEFT_ASSIGN_OR_RETURN(const Tensor last_two, bins.Slice(experts, 2));
  WEFT_ASSIGN_OR_RETURN(const Tensor unplaced, workspace->Download(last_two));
  WEFT_RETURN_IF_ERROR(workspace->Finish());
  WEFT_RETURN_IF_ERROR(workspace->Wait());

  if (ReadAt<int64_t>(unplaced.data(), view.invalid_bin() - experts) > 0) {
    WEFT_RETURN_IF_ERROR(ReadIds(ids, experts, options).status());
    return absl::DataLossError("the ids changed while they were counted");
  }
  if (wanted == Wanted::kCounts) return counts.Slice(0, experts);
  const auto dropped =
      ReadAt<int64_t>(unplaced.data(), view.dropped_bin() - experts);
  return positions.Slice(0, view.count - dropped);
}

absl::StatusOr<Tensor> Limited(const Tensor& counts, const Tensor& capacity,
                               const RunOptions& options) {
  WEFT_ASSIGN_OR_RETURN(auto values, ReadCounts("counts", counts, options));
  WEFT_ASSIGN_OR_RETURN(auto room, ReadSizes("capacity", capacity, options));
  if (room.empty() || values.size() % room.size() != 0) {
    return Wrong("counts", counts,
                 absl::StrCat("each rank needs one for each of the ",
                              room.size(), " experts in capacity"));
  }
  Limit(values, std::move(room));
  return CopyLike(counts, View(values), options);
}

absl::StatusOr<Tensor> Pruned(const Tensor& ids, const Tensor& counts,
                              const RunOptions& options) {
  WEFT_ASSIGN_OR_RETURN(auto room, ReadSizes("counts", counts, options));
  WEFT_ASSIGN_OR_RETURN(auto values, ReadIds(ids, counts.numel(), options));
  Prune(values, std::move(room));
  if (ids.dtype() == DType::kInt32) return CopyLike(ids, View(values), options);
  std::vector<int64_t> wide(values.begin(), values.end());
  return CopyLike(ids, View(wide), options);
}

absl::StatusOr<Tensor> Named(std::string_view call,
                             absl::StatusOr<Tensor> result) {
  WEFT_RETURN_IF_ERROR(During(call, result.status()));
  return result;
}

}  // namespace

absl::StatusOr<Tensor> CountByExpert(const Tensor& ids, int64_t experts,
                                     const RunOptions& options) {
  return Named("count_by_expert",
               Tally(Wanted::kCounts, ids, experts, options));
}

absl::StatusOr<Tensor> PositionsByExpert(const Tensor& ids, int64_t experts,
                                         const RunOptions& options) {
  return Named("positions_by_expert",
               Tally(Wanted::kPositions, ids, experts, options));
}

absl::StatusOr<Tensor> LimitByCapacity(const Tensor& counts,
                                       const Tensor& capacity,
                                       const RunOptions& options) {
  return Named("limit_by_capacity", Limited(counts, capacity, options));
}

absl::StatusOr<Tensor> PruneByCapacity(const Tensor& ids, const Tensor& counts,
                                       const RunOptions& options) {
  return Named("prune_by_capacity", Pruned(ids, counts, options));
}

}  // namespace weft::moe
