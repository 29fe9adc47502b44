// One of Weft's groups as a backend of torch.distributed. PyTorch's dispatcher
// calls it as it calls Gloo's and NCCL's.

#ifndef WEFT_PYTHON_NATIVE_BACKEND_H_
#define WEFT_PYTHON_NATIVE_BACKEND_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "torch/csrc/distributed/c10d/Backend.hpp"
#include "weft/base/mutex.h"
#include "weft/python/native/call.h"
#include "weft/python/native/group.h"

namespace weft::python {

inline constexpr char kBackendName[] = "weft";

// The timeout of a group. WEFT_TIMEOUT applies unless the script gave one.
absl::Duration GroupTimeout(std::chrono::milliseconds given);

// Where PyTorch has renamed a method, this has the name that all of its
// supported versions call. Those that only some have are not marked `override`.
class Backend final : public c10d::Backend {
 public:
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;
  using Tensors = std::vector<at::Tensor>;
  using Lists = std::vector<Tensors>;

  // A type of its own, since Python must be able to copy it.
  struct Options final : c10d::Backend::Options {
    explicit Options(std::chrono::milliseconds limit)
        : c10d::Backend::Options(kBackendName, limit) {}
  };

  explicit Backend(std::shared_ptr<Group> group);
  ~Backend() override { group_->Drop(); }

  const std::shared_ptr<Group>& group() const { return group_; }

  WorkPtr barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options,
                        bool wait_all_ranks) override;
  WorkPtr broadcast(Tensors& tensors,
                    const c10d::BroadcastOptions& options) override;

  WorkPtr allreduce(Tensors& tensors,
                    const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_sparse(Tensors& tensors,
                           const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_coalesced(
      Tensors& tensors,
      const c10d::AllreduceCoalescedOptions& options) override;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;

  WorkPtr allgather(Lists& outputs, Tensors& inputs,
                    const c10d::AllgatherOptions& options) override;
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input,
                          const c10d::AllgatherOptions& options) override;
  // outputs[r][i] gets inputs[i] of rank r.
  WorkPtr allgather_coalesced(Lists& outputs, Tensors& inputs,
                              const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_into_tensor_coalesced(
      Tensors& outputs, Tensors& inputs,
      const c10d::AllgatherOptions& options) override;

  WorkPtr gather(Lists& outputs, Tensors& inputs,
                 const c10d::GatherOptions& options) override;
  WorkPtr gather_into_tensor(at::Tensor& output, at::Tensor& input,
                             const c10d::GatherOptions& options);
  WorkPtr scatter(Tensors& outputs, Lists& inputs,
                  const c10d::ScatterOptions& options) override;

  WorkPtr reduce_scatter(Tensors& outputs, Lists& inputs,
                         const c10d::ReduceScatterOptions& options) override;
  WorkPtr _reduce_scatter_base(
      at::Tensor& output, at::Tensor& input,
      const c10d::ReduceScatterOptions& options) override;
  WorkPtr reduce_scatter_tensor_coalesced(
      Tensors& outputs, Tensors& inputs,
      const c10d::ReduceScatterOptions& options) override;

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs,
                   const c10d::AllToAllOptions& options) override;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input,
                        std::vector<int64_t>& output_rows,
                        std::vector<int64_t>& input_rows,
                        const c10d::AllToAllOptions& options) override;

  WorkPtr send(Tensors& tensors, int peer, int tag) override;
  WorkPtr recv(Tensors& tensors, int peer, int tag) override;
  WorkPtr recvAnysource(Tensors& tensors, int tag) override;

  // The calls between these start as usual. It only collects their Work.
  void startCoalescing() override;
  WorkPtr endCoalescing() override;

  bool supportsSplitting() const override { return true; }
  // Null if this rank is not one of `ranks`.
  c10::intrusive_ptr<c10d::Backend> split(
      const c10::intrusive_ptr<c10d::Store>& store,
      const std::vector<int>& ranks,
      const c10::intrusive_ptr<c10d::Backend::Options>& options) override;

  const std::string getBackendName() const override { return kBackendName; }
  c10::intrusive_ptr<c10d::Backend::Options> getBackendOptions() override;
  void setTimeout(std::chrono::milliseconds timeout) override;
  void setSequenceNumberForGroup() override {}  // Every rank starts at zero.
  uint64_t getSequenceNumberForGroup() override { return collectives_; }
  c10d::ErrorType getError() override;

  void abort() override;
  void shutdown() override { group_->Close(); }

 private:
  // `prepare` takes the call's tensors into its Buffers, and returns the
  // Launch for them. If it throws, the peers are told why.
  template <typename Given, typename Prepare>
  WorkPtr Run(Operation operation, const Given& options, Prepare prepare);

  // Gathers every rank's entries, and adds them up in rank order. It blocks.
  WorkPtr SumSparse(Tensors& tensors, const c10d::AllreduceOptions& options);

  const std::shared_ptr<Group> group_;
  Call::GpuQueue gpu_queue_;
  std::atomic<uint64_t> collectives_ = 0;

  Mutex mutex_;
  std::optional<std::vector<Call::Ptr>> coalesced_ ABSL_GUARDED_BY(mutex_);
  // PyTorch splits once for each type of device, and keeps only the first.
  c10::intrusive_ptr<c10d::Store> split_store_ ABSL_GUARDED_BY(mutex_);
  std::optional<c10::weak_intrusive_ptr<c10d::Backend>> split_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_BACKEND_H_
