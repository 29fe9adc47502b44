// A collective as the user asked for it, and the checks on its arguments.

#ifndef WEFT_PROCESS_GROUP_CORE_REQUEST_H_
#define WEFT_PROCESS_GROUP_CORE_REQUEST_H_

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/call_options.h"
#include "weft/tensor/tensor.h"

namespace weft {

struct Request {
  Collective collective = Collective::kBarrier;
  Form form = Form::kEven;
  absl::Span<const Tensor> in;
  absl::Span<const Tensor> out;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  // For kUneven, the elements for each rank in a tensor that is split.
  absl::Span<const int64_t> in_counts;
  absl::Span<const int64_t> out_counts;
  const Slicing* slicing = nullptr;  // For kSliced.
};

// A request that outlives its call. Holding the tensors keeps alive whatever
// memory they own.
class SavedRequest {
 public:
  explicit SavedRequest(const Request& request);
  SavedRequest(const SavedRequest&) = delete;
  SavedRequest& operator=(const SavedRequest&) = delete;

  const Request& get() const { return request_; }

 private:
  absl::InlinedVector<Tensor, 2> tensors_;
  std::vector<int64_t> counts_;
  std::vector<Slice> slices_;
  Slicing slicing_;
  Request request_;
};

inline bool AllOnHost(const Request& request) {
  const auto on_host = [](const Tensor& tensor) { return tensor.on_host(); };
  return std::ranges::all_of(request.in, on_host) &&
         std::ranges::all_of(request.out, on_host);
}

// What a collective does with a rank's input or output.
enum class Use : uint8_t {
  kNone,   // It is ignored.
  kWhole,  // It is one piece.
  kSplit,  // It is one piece for each rank, in rank order.
};

struct Uses {
  Use in;
  Use out;
};

constexpr Uses UsesOf(Collective collective, bool is_root) {
  using enum Use;
  switch (collective) {
    case Collective::kBroadcast:
      return {is_root ? kWhole : kNone, kWhole};
    case Collective::kAllReduce:
      return {kWhole, kWhole};
    case Collective::kReduce:
      return {kWhole, is_root ? kWhole : kNone};
    case Collective::kAllGather:
      return {kWhole, kSplit};
    case Collective::kGather:
      return {kWhole, is_root ? kSplit : kNone};
    case Collective::kScatter:
      return {is_root ? kSplit : kNone, kWhole};
    case Collective::kReduceScatter:
      return {kSplit, kWhole};
    case Collective::kAllToAll:
      return {kSplit, kSplit};
    case Collective::kBarrier:
    case Collective::kUnnamed:
      break;
  }
  return {kNone, kNone};
}

// Whether the ranks that have an input have a piece in it for each rank.
constexpr bool SplitsInput(Collective collective) {
  return UsesOf(collective, /*is_root=*/true).in == Use::kSplit;
}

// Tensor `index` of a side, or nothing if the collective ignores that side.
inline MutableBytes BytesIn(absl::Span<const Tensor> side, size_t index,
                            Use use) {
  return use == Use::kNone ? MutableBytes() : BytesIn(side[index]);
}

constexpr int PiecesOf(Use use, int group_size) {
  return use == Use::kSplit ? group_size : (use == Use::kWhole ? 1 : 0);
}

// Checks all that one rank can check alone. An error gives the numbers.
absl::Status Validate(const Request& request, int rank, int size);

// The device of the tensors that this rank uses, which must have one in common.
// Those without elements count only if there are no others.
absl::StatusOr<Device*> DeviceOf(const Request& request, int rank);

// Checks that Weft can read the tensor and, if it is `written`, write it.
absl::Status CheckAccess(const Tensor& tensor, bool written);

// One tensor of a call that has many.
struct Access {
  const Tensor* tensor = nullptr;
  bool written = false;
  size_t index = 0;  // Its place in the call.
};

// Checks that no tensor that is written overlaps another of the call.
absl::Status CheckDisjoint(absl::Span<Access> accesses);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_REQUEST_H_
