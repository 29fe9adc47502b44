#include "weft/tensor/cuda/device.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/cuda/driver.h"
#include "weft/tensor/cuda/poison_kernel.h"

namespace weft::cuda {
namespace {

// Calls the driver, which has loaded. An error names the function.
#define WEFT_CU(name, ...) \
  CheckDriver("cu" #name, LoadDriver()->name(__VA_ARGS__))

constexpr int kMostGpus = 256;

// It uses each GPU's primary context, as CUDA's runtime and so every framework
// does, and holds it until the process ends.
class Cuda final : public Runtime {
 public:
  std::string_view name() const override { return "cuda"; }

  Traits traits() const override {
    return {.has_peers = true,
            .has_host_functions = true,
            .has_poison_kernel = true,
            .records_pending_events = true,
            .visibility_variable = "CUDA_VISIBLE_DEVICES"};
  }

  absl::StatusOr<int> CountDevices() override {
    WEFT_RETURN_IF_ERROR(LoadDriver().status());
    int count = 0;
    Result result = LoadDriver()->Init(0);
    if (result == Result::kSuccess)
      result = LoadDriver()->DeviceGetCount(&count);
    if (count > 0) return std::min(count, kMostGpus);
    return ExplainNoGpu(result, std::getenv("CUDA_VISIBLE_DEVICES"));
  }

  // The kernel is loaded now, since loading one may wait for the whole GPU.
  absl::Status Open(int index) override {
    Gpu& gpu = gpus_[index];
    void* context = nullptr;
    WEFT_RETURN_IF_ERROR(WEFT_CU(DeviceGet, &gpu.device, index));
    WEFT_RETURN_IF_ERROR(WEFT_CU(DevicePrimaryCtxRetain, &context, gpu.device));
    gpu.context = context;
    for (int other = 0; other < kMostGpus; ++other) {
      if (other == index || gpus_[other].context == nullptr) continue;
      OpenDirectPath(index, other);
      OpenDirectPath(other, index);
    }
    return RunAsCurrent(index, [&] {
      void* module = nullptr;
      WEFT_RETURN_IF_ERROR(WEFT_CU(ModuleLoadData, &module, kPoisonPtx));
      return WEFT_CU(ModuleGetFunction, &gpu.poison, module, kPoisonName);
    });
  }

  std::optional<int> CurrentDevice() override {
    void* context = nullptr;
    LoadDriver()->CtxGetCurrent(&context);
    return IndexOf(context);
  }
  absl::Status SetDevice(int index) override {
    return WEFT_CU(CtxSetCurrent, gpus_[index].context);
  }

  // It restores any context, or none. Going "back" to GPU 0, on which a thread
  // that never used CUDA claims to be, would start that GPU in every rank.
  //
  // While any thread captures a graph, CUDA by default refuses other threads'
  // allocations and queries, and spoils the capture. Weft's are no part of it.
  absl::Status RunAsCurrent(int index,
                            absl::FunctionRef<absl::Status()> body) override {
    const Driver& driver = *LoadDriver();
    void* before = nullptr;
    WEFT_RETURN_IF_ERROR(WEFT_CU(CtxGetCurrent, &before));
    if (before != gpus_[index].context) WEFT_RETURN_IF_ERROR(SetDevice(index));
    CaptureMode mode = CaptureMode::kRelaxed;
    driver.ThreadExchangeStreamCaptureMode(&mode);
    const absl::Cleanup restore = [&] {
      driver.ThreadExchangeStreamCaptureMode(&mode);
      void* after = nullptr;  // `body` may have changed it.
      if (driver.CtxGetCurrent(&after) == Result::kSuccess && after != before) {
        driver.CtxSetCurrent(before);
      }
    };
    return body();
  }

  absl::StatusOr<std::string> BusId(int index) override {
    std::array<char, 64> id = {};
    WEFT_RETURN_IF_ERROR(WEFT_CU(DeviceGetPCIBusId, id.data(), id.size() - 1,
                                 gpus_[index].device));
    return id.data();
  }

  absl::Status Allocate(void** data, size_t bytes) override {
    return WEFT_CU(MemAlloc, data, bytes);
  }
  absl::Status Free(void* data) override { return WEFT_CU(MemFree, data); }
  absl::Status AllocatePinned(void** data, size_t bytes) override {
    return WEFT_CU(MemHostAlloc, data, bytes, kHostPortable | kHostMapped);
  }
  absl::Status FreePinned(void* data) override {
    return WEFT_CU(MemFreeHost, data);
  }

  // Managed memory counts as a device's.
  absl::StatusOr<bool> IsOnDevice(const void* data) override {
    WEFT_ASSIGN_OR_RETURN(const MemoryType type, TypeOf(data));
    return type != MemoryType::kUnknown && type != MemoryType::kHost;
  }
  bool IsPinned(const void* data) override {
    return TypeOf(data).value_or(MemoryType::kUnknown) == MemoryType::kHost;
  }

  absl::Status CreateStream(void** stream) override {
    return WEFT_CU(StreamCreate, stream, kStreamNonBlocking);
  }
  // It does not wait: what is queued still runs.
  absl::Status DestroyStream(void* stream) override {
    return WEFT_CU(StreamDestroy, stream);
  }
  absl::Status Synchronize(void* stream) override {
    return WEFT_CU(StreamSynchronize, stream);
  }

  absl::StatusOr<void*> Borrow(void* stream) override {
    const auto number = reinterpret_cast<uintptr_t>(stream);
    if (number == kStreamPerThread) {
      return absl::InvalidArgumentError(
          "cudaStreamPerThread is another queue on each thread; create a "
          "stream");
    }
    if (stream == nullptr || number == kStreamLegacy) return nullptr;
    // Some drivers refuse the next question during a capture.
    WEFT_ASSIGN_OR_RETURN(const bool capturing, IsCapturing(stream));
    if (capturing) return stream;
    void* context = nullptr;
    WEFT_RETURN_IF_ERROR(WEFT_CU(StreamGetCtx, stream, &context));
    const std::optional<int> owner = IndexOf(context);
    if (!owner || owner == CurrentDevice()) return stream;
    return absl::InvalidArgumentError(
        absl::StrCat("a stream cannot be used that belongs to cuda:", *owner));
  }

  // The default stream is part of the capture of any stream that waits for it.
  absl::StatusOr<bool> IsCapturing(void* stream) override {
    CaptureStatus status = CaptureStatus::kNone;
    const Result result = LoadDriver()->StreamIsCapturing(stream, &status);
    if (result == Result::kCaptureImplicit) return true;
    WEFT_RETURN_IF_ERROR(CheckDriver("cuStreamIsCapturing", result));
    return status != CaptureStatus::kNone;
  }

  absl::Status QueueCopy(Direction /*direction*/, const void* from, void* to,
                         size_t bytes, void* stream) override {
    return WEFT_CU(MemcpyAsync, to, from, bytes, stream);
  }

  absl::Status QueueHostFunction(void (*function)(void*), void* argument,
                                 void* stream) override {
    return WEFT_CU(LaunchHostFunc, stream, function, argument);
  }

  absl::Status QueuePoisonUnless(const uint64_t* word, uint64_t expected,
                                 Stream::Ranges ranges, void* stream) override {
    void* const kernel = gpus_[CurrentDevice().value_or(0)].poison;
    PoisonArguments arguments = {word, expected};
    std::array<void*, 1> parameters = {&arguments};
    for (; !ranges.empty(); ranges.remove_prefix(arguments.count)) {
      arguments.count = std::min(ranges.size(), arguments.ranges.size());
      for (size_t i = 0; i < arguments.count; ++i) {
        arguments.ranges[i] = {ranges[i].data(), ranges[i].size()};
      }
      WEFT_RETURN_IF_ERROR(WEFT_CU(LaunchKernel, kernel, kPoisonBlocks, 1, 1,
                                   kPoisonThreads, 1, 1, 0, stream,
                                   parameters.data(), nullptr));
    }
    return absl::OkStatus();
  }

  absl::Status CreateEvent(void** event) override {
    return WEFT_CU(EventCreate, event, kEventDisableTiming);
  }
  absl::Status Record(void* event, void* stream) override {
    return WEFT_CU(EventRecord, event, stream);
  }
  absl::StatusOr<bool> Reached(void* event) override {
    const Result result = LoadDriver()->EventQuery(event);
    if (result == Result::kNotReady) return false;
    WEFT_RETURN_IF_ERROR(CheckDriver("queued work", result));
    return true;
  }
  absl::Status WaitFor(void* event, void* stream) override {
    return WEFT_CU(StreamWaitEvent, stream, event, 0);
  }

 private:
  struct Gpu {
    int device = 0;
    std::atomic<void*> context = nullptr;  // Null until it is opened.
    void* poison = nullptr;
  };

  std::optional<int> IndexOf(const void* context) const {
    for (int index = 0; context != nullptr && index < kMostGpus; ++index) {
      if (gpus_[index].context == context) return index;
    }
    return std::nullopt;
  }

  static absl::StatusOr<MemoryType> TypeOf(const void* data) {
    MemoryType type = MemoryType::kUnknown;
    PointerAttribute attribute = PointerAttribute::kMemoryType;
    void* answer = &type;
    WEFT_RETURN_IF_ERROR(
        WEFT_CU(PointerGetAttributes, 1, &attribute, &answer, data));
    return type;
  }

  // Where this fails, or was done before, copies work all the same: at worst
  // the driver takes them through the host.
  void OpenDirectPath(int from, int to) {
    RunAsCurrent(from, [&] {
      return WEFT_CU(CtxEnablePeerAccess, gpus_[to].context, 0);
    }).IgnoreError();
  }

  std::array<Gpu, kMostGpus> gpus_;
};

}  // namespace

RuntimeDevices& Devices() {
  static absl::NoDestructor<RuntimeDevices> devices(std::make_unique<Cuda>());
  return *devices;
}

absl::StatusOr<int> CountDevices() { return Devices().Count(); }

absl::StatusOr<Device*> GetDevice(int index) { return Devices().Get(index); }

absl::StatusOr<std::unique_ptr<Stream>> WrapStream(Device& device,
                                                   CUstream_st* stream) {
  return Devices().WrapStream(device, stream);
}

}  // namespace weft::cuda
