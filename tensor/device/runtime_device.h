// The one Device for every vendor's accelerators, on that vendor's Runtime.

#ifndef WEFT_TENSOR_DEVICE_RUNTIME_DEVICE_H_
#define WEFT_TENSOR_DEVICE_RUNTIME_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/base/mutex.h"
#include "weft/tensor/device.h"
#include "weft/tensor/parallel_copy.h"
#include "weft/tensor/runtime.h"
#include "weft/tensor/staged_copy.h"

namespace weft {

// Thread-safe. Like its runtime, it is never destroyed once it is open.
class RuntimeDevice final : public Device {
 public:
  using Action = absl::FunctionRef<absl::Status()>;

  static absl::StatusOr<std::unique_ptr<RuntimeDevice>> Open(Runtime& runtime,
                                                             int index);

  Runtime& runtime() const { return runtime_; }
  absl::StatusOr<std::unique_ptr<Stream>> WrapStream(void* handle);

  std::string_view name() const override { return name_; }
  std::string_view hardware_id() const override { return hardware_id_; }
  absl::StatusOr<std::shared_ptr<void>> Allocate(size_t bytes) override;
  absl::StatusOr<std::shared_ptr<void>> AllocatePinned(size_t bytes) override;
  absl::Status Copy(const void* from, void* to, size_t bytes) override;
  bool IsPeer(const Device& other) const override;
  bool CanPoisonUnless() const override { return traits_.has_poison_kernel; }
  absl::StatusOr<std::unique_ptr<Stream>> NewStream() override;
  Stream& default_stream() override { return *default_stream_; }
  absl::Status RunAsCurrent(Action body) override {
    return runtime_.RunAsCurrent(index_, body);
  }

 private:
  class NativeEvent;
  class NativeStream;

  enum class Memory : uint8_t { kPageable, kPinned, kDevice };

  struct Allocation {
    Memory kind;
    size_t bytes;
  };

  RuntimeDevice(Runtime& runtime, int index);

  // RunAsCurrent, and an error names the device.
  absl::Status Call(Action body);

  absl::StatusOr<std::shared_ptr<void>> AllocateAs(Memory kind, size_t bytes);

  // For the methods from here on, this device is current. With a null `stream`,
  // a copy blocks.

  absl::StatusOr<Memory> KindOf(const void* data);
  absl::Status CopyOn(Stream* stream, const void* from, void* to, size_t bytes);
  absl::Status CopyWithinDevice(Stream* stream, const void* from, void* to,
                                size_t bytes);
  absl::Status CopyWithinHost(Stream* stream, const void* from, void* to,
                              size_t bytes);
  absl::Status CopyWithEngine(Stream* stream, Runtime::Direction direction,
                              const void* from, void* to, size_t bytes);
  absl::Status CopyStaged(Stream* stream, StagedCopier::Direction direction,
                          const void* from, void* to, size_t bytes);

  // Creating an event costs more than recording it, so they are kept.
  absl::StatusOr<void*> TakeEvent();
  void Retire(void* event);

  Runtime& runtime_;
  const Runtime::Traits traits_;
  const int index_;
  const std::string name_;
  std::string hardware_id_;
  const std::unique_ptr<Stream> default_stream_;

  Mutex mutex_;
  std::map<uintptr_t, Allocation> allocations_ ABSL_GUARDED_BY(mutex_);
  std::deque<void*> retired_events_ ABSL_GUARDED_BY(mutex_);

  const std::shared_ptr<BufferPool> pool_ = BufferPool::Of(*this);
  ParallelCopier host_copier_;
  StagedCopier staged_{*this, host_copier_};
};

}  // namespace weft

#endif  // WEFT_TENSOR_DEVICE_RUNTIME_DEVICE_H_
