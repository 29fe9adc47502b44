// Where one call does its work: on its tensors' device if that has kernels, and
// otherwise on the host, with copies in and out. It also keeps all that the
// call touches alive while the stream may still use it.
//
// One thread uses it at a time.

#ifndef WEFT_MOE_WORKSPACE_H_
#define WEFT_MOE_WORKSPACE_H_

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/moe/kernels.h"
#include "weft/moe/options.h"
#include "weft/tensor/device/buffer_pool.h"
#include "weft/tensor/device/staging_buffer.h"
#include "weft/tensor/tensor.h"

namespace weft::moe {

class Workspace {
 public:
  using Shape = absl::Span<const int64_t>;

  // For a call whose tensors are on `device`. `pool` is that device's, and by
  // default BufferPool::Of() it.
  static absl::StatusOr<std::unique_ptr<Workspace>> Create(
      Device& device, const RunOptions& options,
      std::shared_ptr<BufferPool> pool = nullptr);

  // Waits for what the stream has yet to do.
  ~Workspace();

  // The kernels, and the stream that they run on.
  const Kernels& kernels() const { return *kernels_; }
  Stream& stream() const {
    return staged_ ? Device::Host().default_stream() : stream_;
  }
  bool on_host() const { return &stream().device() == &Device::Host(); }

  // Whether the caller's own tensors are on the host.
  bool serves_host() const { return &stream_.device() == &Device::Host(); }

  // These return tensors that the kernels can reach.

  // An input of the call.
  absl::StatusOr<Tensor> Read(const Tensor& tensor);
  // An output, which has the result once Finish() has returned.
  absl::StatusOr<Tensor> Write(const Tensor& tensor);
  // Uninitialised.
  absl::StatusOr<Tensor> Scratch(DType dtype, Shape shape);
  // `values` must outlive the call, but not the work that it queues.
  absl::StatusOr<Tensor> Upload(const Tensor& values);

  // An uninitialised tensor on the caller's device.
  absl::StatusOr<Tensor> NewOutput(DType dtype, Shape shape);

  // The elements in host memory. Waits for the stream unless they are there.
  absl::StatusOr<Tensor> Download(const Tensor& tensor);
  // A copy of host memory on the caller's device, in the stream's order.
  absl::StatusOr<Tensor> Deliver(const Tensor& values);

  // Waits for all that the caller has queued.
  absl::Status AwaitStream() { return Note(stream_.Synchronize(timeout_)); }

  // Ends the call, without waiting.
  absl::Status Finish();

  // After Finish(): whether the stream has done the call's work, and the wait
  // for that.
  absl::StatusOr<bool> IsDone();
  absl::Status Wait();

  // Lets go of what is held, for one who knows that the stream is past it.
  void Settle() { held_.clear(); }

 private:
  Workspace(Stream& stream, const Kernels* kernels, absl::Duration timeout,
            std::shared_ptr<BufferPool> pool);

  // A tensor in pinned memory, which is held, and the buffer that it lies in.
  struct Pinned {
    StagingBuffer buffer;
    Tensor tensor;
  };
  absl::StatusOr<Pinned> TakePinned(DType dtype, Shape shape);

  // Remembers a wait that timed out, so that the destructor makes no second.
  absl::Status Note(absl::Status waited);

  // Keeps the tensor alive, if the stream can run late.
  Tensor Hold(const Tensor& tensor);

  Stream& stream_;
  const bool staged_;
  const Kernels* const kernels_;
  const absl::Duration timeout_;
  const std::shared_ptr<BufferPool> pool_;
  std::vector<Tensor> held_;
  std::vector<std::pair<StagingBuffer, Tensor>> copies_out_;
  std::unique_ptr<Event> end_;
  bool timed_out_ = false;
};

// The first elements of `tensor`, which has enough, under another shape.
absl::StatusOr<Tensor> Front(const Tensor& tensor, Workspace::Shape shape);

}  // namespace weft::moe

#endif  // WEFT_MOE_WORKSPACE_H_
