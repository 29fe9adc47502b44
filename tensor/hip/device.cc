#include "weft/tensor/hip/device.h"

#include <hip/hip_runtime_api.h>

#include <array>
#include <memory>

#include "absl/base/no_destructor.h"
#include "weft/base/status_macros.h"

namespace weft::hip {
namespace {

hipStream_t StreamOf(void* stream) { return static_cast<hipStream_t>(stream); }
hipEvent_t EventOf(void* event) { return static_cast<hipEvent_t>(event); }

// ROCm 6 renamed the field.
template <typename Attributes>
hipMemoryType TypeOf(const Attributes& attributes) {
  if constexpr (requires { attributes.type; }) {
    return attributes.type;
  } else {
    return attributes.memoryType;
  }
}

class Hip final : public Runtime {
 public:
  std::string_view name() const override { return "hip"; }

  absl::StatusOr<int> CountDevices() override {
    int count = 0;
    const hipError_t error = hipGetDeviceCount(&count);
    if (Is(error, hipErrorNoDevice)) return 0;
    WEFT_RETURN_IF_ERROR(Check("hipGetDeviceCount", error));
    return count;
  }

  std::optional<int> CurrentDevice() override {
    int index = 0;
    if (!Check("hipGetDevice", hipGetDevice(&index)).ok()) return std::nullopt;
    return index;
  }
  absl::Status SetDevice(int index) override {
    return Check("hipSetDevice", hipSetDevice(index));
  }

  absl::StatusOr<std::string> BusId(int index) override {
    std::array<char, 64> id = {};
    WEFT_RETURN_IF_ERROR(
        Check("hipDeviceGetPCIBusId",
              hipDeviceGetPCIBusId(id.data(), id.size() - 1, index)));
    return id.data();
  }

  absl::Status Allocate(void** data, size_t bytes) override {
    return Check("hipMalloc", hipMalloc(data, bytes));
  }
  absl::Status Free(void* data) override {
    return Check("hipFree", hipFree(data));
  }
  absl::Status AllocatePinned(void** data, size_t bytes) override {
    return Check("hipHostMalloc",
                 hipHostMalloc(data, bytes, hipHostMallocPortable));
  }
  absl::Status FreePinned(void* data) override {
    return Check("hipHostFree", hipHostFree(data));
  }

  absl::StatusOr<bool> IsOnDevice(const void* data) override {
    hipPointerAttribute_t attributes = {};
    const hipError_t error = hipPointerGetAttributes(&attributes, data);
    // Before ROCm 6, this is the answer for pageable memory.
    if (Is(error, hipErrorInvalidValue)) return false;
    WEFT_RETURN_IF_ERROR(Check("hipPointerGetAttributes", error));
    return TypeOf(attributes) == hipMemoryTypeDevice;
  }

  absl::Status CreateStream(void** stream) override {
    hipStream_t made = nullptr;
    const hipError_t error =
        hipStreamCreateWithFlags(&made, hipStreamNonBlocking);
    *stream = made;
    return Check("hipStreamCreateWithFlags", error);
  }
  absl::Status DestroyStream(void* stream) override {
    return Check("hipStreamDestroy", hipStreamDestroy(StreamOf(stream)));
  }
  absl::Status Synchronize(void* stream) override {
    return Check("hipStreamSynchronize",
                 hipStreamSynchronize(StreamOf(stream)));
  }

  absl::StatusOr<bool> IsCapturing(void* stream) override {
    hipStreamCaptureStatus status = hipStreamCaptureStatusNone;
    const hipError_t error = hipStreamIsCapturing(StreamOf(stream), &status);
    if (Is(error, hipErrorStreamCaptureImplicit)) return true;
    WEFT_RETURN_IF_ERROR(Check("hipStreamIsCapturing", error));
    return status != hipStreamCaptureStatusNone;
  }

  absl::Status QueueCopy(Direction direction, const void* from, void* to,
                         size_t bytes, void* stream) override {
    const hipMemcpyKind kind =
        direction == Direction::kToDevice ? hipMemcpyHostToDevice
        : direction == Direction::kToHost ? hipMemcpyDeviceToHost
                                          : hipMemcpyDeviceToDevice;
    return Check("hipMemcpyAsync",
                 hipMemcpyAsync(to, from, bytes, kind, StreamOf(stream)));
  }

  absl::Status CreateEvent(void** event) override {
    hipEvent_t made = nullptr;
    const hipError_t error =
        hipEventCreateWithFlags(&made, hipEventDisableTiming);
    *event = made;
    return Check("hipEventCreateWithFlags", error);
  }
  absl::Status Record(void* event, void* stream) override {
    return Check("hipEventRecord",
                 hipEventRecord(EventOf(event), StreamOf(stream)));
  }
  absl::StatusOr<bool> Reached(void* event) override {
    const hipError_t error = hipEventQuery(EventOf(event));
    if (Is(error, hipErrorNotReady)) return false;
    WEFT_RETURN_IF_ERROR(Check("queued work", error));
    return true;
  }
  absl::Status WaitFor(void* event, void* stream) override {
    return Check("hipStreamWaitEvent",
                 hipStreamWaitEvent(StreamOf(stream), EventOf(event), 0));
  }

 private:
  // The thread's last error is cleared, or the program's next check would take
  // it for its own.
  static bool Is(hipError_t error, hipError_t expected) {
    if (error != hipSuccess) (void)hipGetLastError();
    return error == expected;
  }

  static absl::Status Check(const char* call, hipError_t error) {
    if (Is(error, hipSuccess)) return absl::OkStatus();
    return Failure(call, hipGetErrorString(error),
                   error == hipErrorOutOfMemory);
  }
};

}  // namespace

RuntimeDevices& Devices() {
  static absl::NoDestructor<RuntimeDevices> devices(std::make_unique<Hip>());
  return *devices;
}

}  // namespace weft::hip
