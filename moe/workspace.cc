#include "weft/moe/workspace.h"

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/timeout.h"
#include "weft/moe/kernels/builtin_kernels.h"
#include "weft/moe/kernels/host_kernels.h"
#include "weft/tensor/copy.h"

namespace weft::moe {
namespace {

absl::StatusOr<size_t> CountBytes(DType dtype, Workspace::Shape shape) {
  size_t bytes = SizeOf(dtype);
  for (const int64_t extent : shape) {
    if (__builtin_mul_overflow(bytes, extent, &bytes) || bytes >> 62 != 0) {
      return absl::ResourceExhaustedError(
          "a buffer would take 2^62 bytes or more; check the shapes");
    }
  }
  return bytes;
}

absl::Status CheckAligned(const Tensor& tensor) {
  const auto address = reinterpret_cast<uintptr_t>(tensor.data());
  if (tensor.on_host() || address % SizeOf(tensor.dtype()) == 0) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat(tensor.ToString(), " is not aligned for its dtype, as ",
                   "kernels on an accelerator need; pass a copy"));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Workspace>> Workspace::Create(
    Device& device, const RunOptions& options,
    std::shared_ptr<BufferPool> pool) {
  Stream* stream = &device.default_stream();
  const Kernels* kernels = BuiltinKernels(device);
  absl::Duration timeout = absl::ZeroDuration();  // The host waits for nothing.
  if (&device != &Device::Host()) {
    WEFT_ASSIGN_OR_RETURN(
        timeout, options.timeout ? *options.timeout : TimeoutFromEnvironment());
    if (options.stream != nullptr) stream = options.stream;
    if (options.kernels != nullptr) kernels = options.kernels;
  }
  if (&stream->device() != &device) {
    return absl::InvalidArgumentError(
        absl::StrCat("the tensors are on ", device.name(),
                     ", but the stream belongs to ", stream->device().name()));
  }
  WEFT_RETURN_IF_ERROR(stream->CheckNotCapturing());
  if (pool == nullptr) pool = BufferPool::Of(device);
  return absl::WrapUnique(
      new Workspace(*stream, kernels, timeout, std::move(pool)));
}

Workspace::Workspace(Stream& stream, const Kernels* kernels,
                     absl::Duration timeout, std::shared_ptr<BufferPool> pool)
    : stream_(stream),
      staged_(kernels == nullptr),
      kernels_(staged_ ? &HostKernels() : kernels),
      timeout_(timeout),
      pool_(std::move(pool)) {}

Workspace::~Workspace() {
  if (held_.empty()) return;
  const absl::Duration timeout = timed_out_ ? absl::ZeroDuration() : timeout_;
  const absl::Status status =
      end_ ? end_->Wait(timeout) : stream_.Synchronize(timeout);
  if (absl::IsDeadlineExceeded(status)) {
    // The stream may yet get to this memory, so it can never be freed.
    BufferPool::Abandon(
        std::make_shared<std::vector<Tensor>>(std::move(held_)));
  }
}

absl::Status Workspace::Note(absl::Status waited) {
  if (absl::IsDeadlineExceeded(waited)) timed_out_ = true;
  return waited;
}

Tensor Workspace::Hold(const Tensor& tensor) {
  if (&stream_.device() != &Device::Host()) held_.push_back(tensor);
  return tensor;
}

absl::StatusOr<Workspace::Pinned> Workspace::TakePinned(DType dtype,
                                                        Shape shape) {
  WEFT_ASSIGN_OR_RETURN(const size_t bytes, CountBytes(dtype, shape));
  WEFT_ASSIGN_OR_RETURN(StagingBuffer buffer,
                        StagingBuffer::Take(stream_, bytes));
  WEFT_ASSIGN_OR_RETURN(const Tensor tensor,
                        Tensor::Wrap(buffer.bytes().data(), dtype, shape,
                                     {.owner = buffer.owner()}));
  return Pinned{std::move(buffer), Hold(tensor)};
}

absl::StatusOr<Tensor> Workspace::Scratch(DType dtype, Shape shape) {
  if (!staged_) return NewOutput(dtype, shape);
  WEFT_ASSIGN_OR_RETURN(const Pinned pinned, TakePinned(dtype, shape));
  return pinned.tensor;
}

absl::StatusOr<Tensor> Workspace::NewOutput(DType dtype, Shape shape) {
  WEFT_ASSIGN_OR_RETURN(const size_t bytes, CountBytes(dtype, shape));
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<void> memory,
                        pool_->TakeFor(stream_, bytes));
  void* const data = memory.get();
  WEFT_ASSIGN_OR_RETURN(
      const Tensor tensor,
      Tensor::Wrap(data, dtype, shape,
                   {.device = &stream_.device(), .owner = std::move(memory)}));
  return Hold(tensor);
}

absl::StatusOr<Tensor> Workspace::Read(const Tensor& tensor) {
  if (staged_) return Download(tensor);
  WEFT_RETURN_IF_ERROR(CheckAligned(tensor));
  return Hold(tensor);
}

absl::StatusOr<Tensor> Workspace::Write(const Tensor& tensor) {
  if (!staged_) return Read(tensor);
  WEFT_ASSIGN_OR_RETURN(Pinned twin,
                        TakePinned(tensor.dtype(), tensor.shape()));
  copies_out_.emplace_back(std::move(twin.buffer), Hold(tensor));
  return twin.tensor;
}

absl::StatusOr<Tensor> Workspace::Upload(const Tensor& values) {
  if (on_host()) return values;
  return Deliver(values);
}

absl::StatusOr<Tensor> Workspace::Download(const Tensor& tensor) {
  if (tensor.on_host()) return tensor;
  WEFT_ASSIGN_OR_RETURN(Pinned copy,
                        TakePinned(tensor.dtype(), tensor.shape()));
  copy.buffer.Copy(BytesIn(Hold(tensor)), copy.buffer.bytes().data());
  WEFT_RETURN_IF_ERROR(copy.buffer.status());
  WEFT_RETURN_IF_ERROR(AwaitStream());
  return copy.tensor;
}

absl::StatusOr<Tensor> Workspace::Deliver(const Tensor& values) {
  WEFT_ASSIGN_OR_RETURN(Tensor copy, NewOutput(values.dtype(), values.shape()));
  if (serves_host()) {
    WEFT_RETURN_IF_ERROR(Copy(values, copy));
    return copy;
  }
  // The caller's values need not outlive the call, so they are copied now.
  WEFT_ASSIGN_OR_RETURN(Pinned pinned,
                        TakePinned(values.dtype(), values.shape()));
  WEFT_RETURN_IF_ERROR(Copy(values, pinned.tensor));
  pinned.buffer.Copy(pinned.buffer.bytes(), BytesIn(copy).data());
  WEFT_RETURN_IF_ERROR(pinned.buffer.status());
  return copy;
}

absl::Status Workspace::Finish() {
  for (auto& [from, to] : std::exchange(copies_out_, {})) {
    from.Copy(from.bytes(), BytesIn(to).data());
    WEFT_RETURN_IF_ERROR(from.status());
  }
  if (held_.empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(end_, stream_.Record());
  return absl::OkStatus();
}

absl::StatusOr<bool> Workspace::IsDone() {
  if (end_ == nullptr) return held_.empty();
  WEFT_ASSIGN_OR_RETURN(const bool reached, end_->Reached());
  if (reached) Settle();
  return reached;
}

absl::Status Workspace::Wait() {
  if (end_ != nullptr) WEFT_RETURN_IF_ERROR(Note(end_->Wait(timeout_)));
  Settle();
  return absl::OkStatus();
}

absl::StatusOr<Tensor> Front(const Tensor& tensor, Workspace::Shape shape) {
  return Tensor::Wrap(tensor.data(), tensor.dtype(), shape,
                      {.device = &tensor.device(),
                       .owner = std::make_shared<Tensor>(tensor),
                       .read_only = tensor.read_only()});
}

}  // namespace weft::moe
