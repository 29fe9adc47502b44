// Moves rows to their experts and back by counts, in PaddlePaddle's layout.
//
//   WEFT_ASSIGN_OR_RETURN(Tensor global, moe::GlobalCount(group, local));
//   Tensor arrived;
//   WEFT_RETURN_IF_ERROR(
//       moe::GlobalScatter(group, rows, local, global, &arrived).Wait());
//
// With E experts on each rank, the counts are int64 and indexed by
// rank * E + expert. `local_count` has the rows that this rank has for each
// expert of each rank, and `global_count` those that each rank has for each
// expert of this one. They may be on the host or on an accelerator, whose
// stream the call then waits for. Rows lie along a tensor's first dimension,
// and may have any dtype.
//
// Each call is one collective of the group, with its options, its checks and
// its rules for failure.

#ifndef WEFT_MOE_GLOBAL_EXCHANGE_H_
#define WEFT_MOE_GLOBAL_EXCHANGE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "weft/process_group/process_group.h"
#include "weft/tensor/tensor.h"

namespace weft::ccl {
class CommRegistry;
}  // namespace weft::ccl

namespace weft::moe {

// An argument that is a group, or {registry, ring_id} for any ring of a
// registry. Where the ring has several devices in this process, the call is
// that of its tensors' device or its stream's, unless a third member names one.
class GroupRef {
 public:
  GroupRef(ProcessGroup& group);  // NOLINT(google-explicit-constructor)
  GroupRef(const ccl::CommRegistry& registry, int ring_id,
           const Device* device = nullptr)
      : registry_(&registry), ring_id_(ring_id), device_(device) {}

  // `device` is that of the call, or null if it has none.
  absl::StatusOr<std::shared_ptr<ProcessGroup>> get(const Device* device) const;

 private:
  ProcessGroup* group_ = nullptr;
  const ccl::CommRegistry* registry_ = nullptr;
  int ring_id_ = 0;
  const Device* device_ = nullptr;
};

// An argument that is the output, or a pointer to a Tensor which the call sets,
// before it returns, to a new output of the right size.
class OutputRef {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  OutputRef(const Tensor& supplied) : supplied_(&supplied) {}
  OutputRef(Tensor* created) : created_(created) {}
  // NOLINTEND(google-explicit-constructor)

  const Tensor* supplied() const { return supplied_; }
  Tensor* created() const { return created_; }

 private:
  const Tensor* supplied_ = nullptr;
  Tensor* created_ = nullptr;
};

// The `global_count` that goes with the ranks' `local_count`, on its device. It
// blocks whatever the options say.
absl::StatusOr<Tensor> GlobalCount(const GroupRef& group,
                                   const Tensor& local_count,
                                   const CallOptions& options = {});

// `in` is ordered by the expert's rank, then by expert. `out` is ordered by
// local expert, then by the rank that sent the rows.
Work GlobalScatter(const GroupRef& group, const Tensor& in,
                   const Tensor& local_count, const Tensor& global_count,
                   OutputRef out, const CallOptions& options = {});

// The inverse of GlobalScatter with the same counts, and so its backward pass.
Work GlobalGather(const GroupRef& group, const Tensor& in,
                  const Tensor& local_count, const Tensor& global_count,
                  OutputRef out, const CallOptions& options = {});

}  // namespace weft::moe

#endif  // WEFT_MOE_GLOBAL_EXCHANGE_H_
