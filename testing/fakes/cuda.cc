// The CUDA driver's functions, on the fake runtime. A GPU's context is the
// GPU's number plus one. Of kernels it knows only Weft's poison kernel.

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/cuda/abi.h"
#include "weft/tensor/cuda/poison_kernel.h"
#include "weft/testing/fakes/runtime.h"

namespace weft::cuda {
namespace {

namespace fake = testing::fake;
using enum Result;

// The process that called cuInit(). Its forks cannot use CUDA.
std::atomic<pid_t> started_by = 0;

Result Started() { return started_by == getpid() ? kSuccess : kNotInitialized; }

template <typename Call>
Result IfStarted(Call call) {
  return Started() == kSuccess ? call() : kNotInitialized;
}

// The GPU behind each ordinal. As in CUDA, the list ends at a wrong entry.
const std::vector<int>& Visible() {
  static const absl::NoDestructor<std::vector<int>> gpus([] {
    const char* const list = std::getenv("CUDA_VISIBLE_DEVICES");
    std::vector<int> found;
    for (int gpu = 0; list == nullptr && gpu < fake::Count(); ++gpu) {
      found.push_back(gpu);
    }
    for (const std::string_view entry : absl::StrSplit(list ? list : "", ',')) {
      int gpu = 0;
      if (!absl::SimpleAtoi(entry, &gpu) || gpu < 0 || gpu >= fake::Count())
        break;
      found.push_back(gpu);
    }
    return found;
  }());
  return *gpus;
}

void* ContextOf(int gpu) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed.
  return reinterpret_cast<void*>(intptr_t{gpu} + 1);
}
int GpuOf(void* context) {
  return static_cast<int>(reinterpret_cast<intptr_t>(context)) - 1;
}

void* Plain(void* stream) {
  return reinterpret_cast<uintptr_t>(stream) == kStreamLegacy ? nullptr
                                                              : stream;
}

Result FreeOnceIdle(fake::Memory kind, void* data) {
  return IfStarted([&] {
    const Result idle = fake::SynchronizeGpu();
    return idle == kSuccess ? fake::Free(kind, data) : idle;
  });
}

absl::Status PoisonUnless(const PoisonArguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const std::byte* const word,
                        fake::Resolve(arguments.word, sizeof(uint64_t)));
  if (std::memcmp(word, &arguments.expected, sizeof(uint64_t)) == 0) {
    return absl::OkStatus();
  }
  for (size_t i = 0; i < arguments.count; ++i) {
    const auto [data, size] = arguments.ranges.at(i);
    if (size == 0) continue;
    WEFT_ASSIGN_OR_RETURN(std::byte* const bytes, fake::Resolve(data, size));
    if (fake::KindOf(data) == fake::Memory::kDevice) {
      std::memset(bytes, 0xFF, size);
      continue;
    }
    // The host may be looking.
    for (size_t at = 0; at < size; ++at) {
      std::atomic_ref(bytes[at]).store(std::byte{0xFF});
    }
  }
  return absl::OkStatus();
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
extern "C" {

Result cuInit(unsigned flags) {
  pid_t nobody = 0;
  if (flags != 0) return kInvalidValue;
  if (Visible().empty()) return kNoDevice;
  started_by.compare_exchange_strong(nobody, getpid());
  return Started();
}

Result cuGetErrorName(Result /*result*/, const char** name) {
  *name = nullptr;
  return kInvalidValue;
}
Result cuGetErrorString(Result result, const char** text) {
  return cuGetErrorName(result, text);
}
Result cuDriverGetVersion(int* version) {
  *version = 13000;
  return kSuccess;
}

Result cuDeviceGetCount(int* count) {
  if (Started() == kSuccess) *count = static_cast<int>(Visible().size());
  return Started();
}
Result cuDeviceGet(int* device, int ordinal) {
  if (Started() != kSuccess) return kNotInitialized;
  if (ordinal < 0 || ordinal >= std::ssize(Visible())) return kInvalidDevice;
  *device = Visible()[ordinal];
  return kSuccess;
}
Result cuDeviceGetName(char* name, int room, int /*device*/) {
  std::snprintf(name, room, "a fake GPU");
  return Started();
}
// The last two GPUs are MIG slices of one.
Result cuDeviceGetPCIBusId(char* id, int room, int device) {
  std::snprintf(id, room, "0000:%02x:00.0", std::min(device, fake::kGpus - 2));
  return Started();
}

Result cuDevicePrimaryCtxRetain(void** context, int device) {
  *context = ContextOf(device);
  return Started();
}
Result cuCtxGetCurrent(void** context) {
  *context = ContextOf(fake::Current());
  return Started();
}
Result cuCtxSetCurrent(void* context) {
  return IfStarted([&] { return fake::Select(GpuOf(context)); });
}
Result cuCtxEnablePeerAccess(void* peer, unsigned flags) {
  return flags != 0 || GpuOf(peer) == fake::Current() ? kInvalidValue
                                                      : Started();
}
Result cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  fake::ExchangeCaptureMode(mode);
  return Started();
}

Result cuMemAlloc_v2(void** data, size_t bytes) {
  return IfStarted(
      [&] { return fake::Allocate(fake::Memory::kDevice, data, bytes); });
}
Result cuMemHostAlloc(void** data, size_t bytes, unsigned /*flags*/) {
  return IfStarted(
      [&] { return fake::Allocate(fake::Memory::kPinned, data, bytes); });
}
Result cuMemFree_v2(void* data) {
  return FreeOnceIdle(fake::Memory::kDevice, data);
}
Result cuMemFreeHost(void* data) {
  return FreeOnceIdle(fake::Memory::kPinned, data);
}

Result cuPointerGetAttributes(unsigned count, PointerAttribute* attributes,
                              void** answers, const void* data) {
  if (count != 1 || *attributes != PointerAttribute::kMemoryType) {
    return kNotSupported;
  }
  const fake::Memory kind = fake::KindOf(data);
  *static_cast<MemoryType*>(*answers) =
      kind == fake::Memory::kDevice   ? MemoryType::kDevice
      : kind == fake::Memory::kPinned ? MemoryType::kHost
                                      : MemoryType::kUnknown;
  return Started();
}

Result cuMemcpyAsync(void* to, const void* from, size_t bytes, void* stream) {
  return IfStarted([&] { return fake::Copy(from, to, bytes, Plain(stream)); });
}

// Any other kind would wait for the default stream, which the fake does not do.
Result cuStreamCreate(void** stream, unsigned flags) {
  if (flags != kStreamNonBlocking) return kNotSupported;
  return IfStarted([&] { return fake::CreateStream(stream); });
}
Result cuStreamDestroy_v2(void* stream) {
  return IfStarted([&] { return fake::DestroyStream(stream); });
}
Result cuStreamSynchronize(void* stream) {
  return IfStarted([&] { return fake::Synchronize(Plain(stream)); });
}
Result cuStreamGetCtx(void* stream, void** context) {
  *context = ContextOf(fake::GpuOf(Plain(stream)));
  return *context == nullptr ? kInvalidHandle : Started();
}
Result cuStreamWaitEvent(void* stream, void* event, unsigned flags) {
  if (flags != 0) return kNotSupported;
  return IfStarted([&] { return fake::WaitFor(event, Plain(stream)); });
}

Result cuStreamBeginCapture_v2(void* stream, CaptureMode mode) {
  return IfStarted([&] { return fake::BeginCapture(Plain(stream), mode); });
}
Result cuStreamEndCapture(void* stream, void** graph) {
  const Result result = IfStarted([&] { return fake::EndCapture(stream); });
  *graph = result == kSuccess ? stream : nullptr;
  return result;
}
Result cuGraphDestroy(void* graph) { return graph ? kSuccess : kInvalidValue; }

// It answers for another GPU's stream too.
Result cuStreamIsCapturing(void* stream, CaptureStatus* status) {
  const int before = fake::Current();
  if (before >= 0) fake::Select(fake::GpuOf(Plain(stream)));
  const Result result =
      IfStarted([&] { return fake::GetCapture(Plain(stream), status); });
  fake::Select(before);
  return result;
}

// Timing would make events slow.
Result cuEventCreate(void** event, unsigned flags) {
  if (flags != kEventDisableTiming) return kNotSupported;
  return IfStarted([&] { return fake::CreateEvent(event); });
}
Result cuEventRecord(void* event, void* stream) {
  return IfStarted([&] { return fake::Record(event, Plain(stream)); });
}
Result cuEventQuery(void* event) {
  return IfStarted([&] { return fake::Query(event); });
}

Result cuLaunchHostFunc(void* stream, HostFunction function, void* argument) {
  return IfStarted([&] {
    return fake::LaunchHostFunction(Plain(stream), [=] { function(argument); });
  });
}

// A module and its function are the context that they were loaded in.
Result cuModuleLoadData(void** module, const void* image) {
  *module = ContextOf(fake::Current());
  if (*module == nullptr) return kInvalidContext;
  return std::strcmp(static_cast<const char*>(image), kPoisonPtx) == 0
             ? Started()
             : kNotSupported;
}
Result cuModuleGetFunction(void** function, void* module, const char* name) {
  *function = module;
  return std::strcmp(name, kPoisonName) == 0 ? Started() : kNotFound;
}
Result cuLaunchKernel(void* function, unsigned blocks, unsigned, unsigned,
                      unsigned threads, unsigned, unsigned, unsigned,
                      void* stream, void** parameters, void** /*extra*/) {
  if (GpuOf(function) != fake::Current()) return kInvalidHandle;
  if (blocks == 0 || threads == 0 || threads > 1024) return kInvalidValue;
  const auto arguments = *static_cast<PoisonArguments*>(*parameters);
  return IfStarted([&] {
    return fake::Launch(Plain(stream), [=] { return PoisonUnless(arguments); });
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

#define WEFT_CUDA_CHECK(name, version, ...) \
  static_assert(                            \
      std::is_same_v<decltype(&cu##name##version), decltype(Driver::name)>);
WEFT_CUDA_FUNCTIONS(WEFT_CUDA_CHECK)

}  // namespace weft::cuda
