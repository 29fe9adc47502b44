#include "weft/moe/global_exchange.h"

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/moe/arguments.h"
#include "weft/process_group/ccl/comm_registry.h"

namespace weft::moe {
namespace {

// One end of the exchange.
struct Side {
  std::string_view name;  // Of its counts.
  std::vector<Slice> slices;
  int64_t rows = 0;
};

struct Prepared {
  Side from;
  Side to;
  int64_t row = 1;
  Tensor out;
};

enum class Direction { kScatter, kGather };

// The accelerator that a call is for, or null.
const Device* DeviceOf(const Tensor& tensor, const CallOptions& options) {
  const Device& device = tensor.on_host() && options.stream != nullptr
                             ? options.stream->device()
                             : tensor.device();
  return &device == &Device::Host() ? nullptr : &device;
}

RunOptions RunOptionsOf(const ProcessGroup& group, const CallOptions& options) {
  return {.stream = options.stream,
          .timeout = options.timeout.value_or(group.timeout())};
}

absl::StatusOr<std::vector<int64_t>> ReadRankCounts(std::string_view name,
                                                    const Tensor& counts,
                                                    int ranks,
                                                    const RunOptions& options) {
  if (counts.numel() == 0 || counts.numel() % ranks != 0) {
    return Wrong(name, counts,
                 absl::StrCat("it needs a count for each expert of each of ",
                              ranks, " ranks"));
  }
  return ReadCounts(name, counts, options);
}

// Lays the slices out back to back, taking every `stride`th in turn.
Side LayOut(std::string_view name, const std::vector<int64_t>& counts,
            size_t stride) {
  Side side = {name, std::vector<Slice>(counts.size())};
  for (size_t first = 0; first < stride; ++first) {
    for (size_t i = first; i < counts.size(); i += stride) {
      side.slices[i] = {side.rows, counts[i]};
      side.rows += counts[i];
    }
  }
  return side;
}

absl::Status WrongRows(std::string_view name, const Tensor& tensor,
                       const Side& side, std::string_view more = "") {
  return Wrong(
      name, tensor,
      absl::StrCat(side.name, " adds up to ", side.rows, " rows", more));
}

absl::Status ChooseOutput(const Tensor& in, OutputRef out, Prepared& prepared) {
  const int64_t rows = prepared.to.rows;
  if (out.created() != nullptr) {
    std::vector<int64_t> shape(in.shape().begin(), in.shape().end());
    shape[0] = rows;
    WEFT_ASSIGN_OR_RETURN(prepared.out,
                          Tensor::Empty(in.dtype(), shape, in.device()));
    return absl::OkStatus();
  }
  if (out.supplied() == nullptr) {
    return absl::InvalidArgumentError("out is a null pointer");
  }
  prepared.out = *out.supplied();
  const absl::Span<const int64_t> shape = prepared.out.shape();
  int64_t elements = 0;
  if (__builtin_mul_overflow(rows, prepared.row, &elements) ||
      prepared.out.numel() != elements ||
      (shape.size() > 1 && shape[0] != rows)) {
    return WrongRows("out", prepared.out, prepared.to,
                     absl::StrCat(" of ", prepared.row, " elements"));
  }
  return absl::OkStatus();
}

absl::StatusOr<Prepared> Prepare(Direction direction, int ranks,
                                 const Tensor& in, const Tensor& local_count,
                                 const Tensor& global_count, OutputRef out,
                                 const RunOptions& options) {
  WEFT_ASSIGN_OR_RETURN(
      const auto local,
      ReadRankCounts("local_count", local_count, ranks, options));
  if (global_count.numel() != local_count.numel()) {
    return Wrong("global_count", global_count,
                 absl::StrCat("local_count has ", local.size(), " counts"));
  }
  WEFT_ASSIGN_OR_RETURN(
      const auto global,
      ReadRankCounts("global_count", global_count, ranks, options));
  Prepared prepared = {LayOut("local_count", local, 1),
                       LayOut("global_count", global, global.size() / ranks)};
  if (direction == Direction::kGather) std::swap(prepared.from, prepared.to);

  if (in.shape().empty() || in.shape()[0] != prepared.from.rows) {
    return WrongRows("in", in, prepared.from);
  }
  for (const int64_t extent : in.shape().subspan(1)) {
    if (__builtin_mul_overflow(prepared.row, extent, &prepared.row)) {
      return Wrong("in", in, "a row cannot have 2^63 elements");
    }
  }
  WEFT_RETURN_IF_ERROR(ChooseOutput(in, out, prepared));
  return prepared;
}

Work Exchange(Direction direction, const GroupRef& ref, const Tensor& in,
              const Tensor& local_count, const Tensor& global_count,
              OutputRef out, const CallOptions& options) {
  const std::string_view call =
      direction == Direction::kScatter ? "global_scatter" : "global_gather";
  const auto found = ref.get(DeviceOf(in, options));
  if (!found.ok()) return Work(During(call, found.status()));
  ProcessGroup& group = **found;
  const absl::StatusOr<Prepared> prepared =
      Prepare(direction, group.size(), in, local_count, global_count, out,
              RunOptionsOf(group, options));
  if (!prepared.ok()) {
    Work refusal = group.Refuse(During(call, prepared.status()));
    if (!options.async) refusal.Wait().IgnoreError();
    return refusal;
  }
  Work work = group.AllToAllSlices(
      in, prepared->out,
      {prepared->from.slices, prepared->to.slices, prepared->row, "expert"},
      options);
  // Last, for it may be `in`.
  if (out.created() != nullptr) *out.created() = prepared->out;
  return work;
}

}  // namespace

GroupRef::GroupRef(ProcessGroup& group) : group_(&group) {}

absl::StatusOr<std::shared_ptr<ProcessGroup>> GroupRef::get(
    const Device* device) const {
  if (group_ != nullptr) {
    return std::shared_ptr<ProcessGroup>(std::shared_ptr<void>(), group_);
  }
  return registry_->GroupFor(ring_id_, device_ != nullptr ? device_ : device);
}

absl::StatusOr<Tensor> GlobalCount(const GroupRef& group,
                                   const Tensor& local_count,
                                   const CallOptions& options) {
  constexpr std::string_view kCall = "global_count";
  const auto found = group.get(DeviceOf(local_count, options));
  WEFT_RETURN_IF_ERROR(During(kCall, found.status()));
  ProcessGroup& ranks = **found;
  const RunOptions run = RunOptionsOf(ranks, options);
  auto counts = ReadRankCounts("local_count", local_count, ranks.size(), run);
  if (!counts.ok()) return ranks.Refuse(During(kCall, counts.status())).Wait();
  const Tensor in_place = View(*counts);
  WEFT_RETURN_IF_ERROR(During(
      kCall,
      ranks.AllToAll(in_place, in_place, {.timeout = options.timeout}).Wait()));
  return CopyLike(local_count, in_place, run);
}

Work GlobalScatter(const GroupRef& group, const Tensor& in,
                   const Tensor& local_count, const Tensor& global_count,
                   OutputRef out, const CallOptions& options) {
  return Exchange(Direction::kScatter, group, in, local_count, global_count,
                  out, options);
}

Work GlobalGather(const GroupRef& group, const Tensor& in,
                  const Tensor& local_count, const Tensor& global_count,
                  OutputRef out, const CallOptions& options) {
  return Exchange(Direction::kGather, group, in, local_count, global_count, out,
                  options);
}

}  // namespace weft::moe
