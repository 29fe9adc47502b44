// The one fake of an accelerator's runtime. The fakes of CUDA's driver and of
// the other vendors' SDKs are thin layers on it, so tests run Weft's own
// adapters.
//
// It refuses what CUDA's documentation forbids, and always does what CUDA only
// may: tensor/cuda/rules_cases.cc has each rule. The host faults on touching
// device memory. A stream has a thread of its own, and runs nothing until
// somebody waits for it or it is very late, so a missing wait reads old data.
//
// Everything is thread-safe. A null stream is the current GPU's default one.

#ifndef WEFT_TESTING_FAKES_RUNTIME_H_
#define WEFT_TESTING_FAKES_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/tensor/cuda/abi.h"

namespace weft::testing::fake {

// Every vendor's fake gives these the numbers of its own SDK.
using cuda::Result;

inline constexpr int kGpus = 8;

// Makes Count() zero.
void HideGpus();
int Count();

// Of this thread. With none, the first gives -1 and the second takes GPU 0.
int Current();
int CurrentOrFirst();
Result Select(int gpu);  // With -1, the thread has none.

// Memory.

enum class Memory : uint8_t { kPageable, kPinned, kDevice };

Result Allocate(Memory kind, void** data, size_t bytes);
Result Free(Memory kind, void* data);
Memory KindOf(const void* data);

// What has not been freed, on that GPU or pinned by it.
size_t AllocatedBytes(int gpu, Memory kind = Memory::kDevice);

// For kernels: the host memory behind `bytes` that are pinned or on the
// kernel's GPU. Fails unless one live allocation holds them all.
absl::StatusOr<std::byte*> Resolve(const void* address, size_t bytes);

// Streams.

Result CreateStream(void** stream);
Result DestroyStream(void* stream);  // What it has queued still runs.
int GpuOf(void* stream);             // -1 if there is no such stream.

// kNotReady after the timeout.
Result Synchronize(void* stream,
                   absl::Duration timeout = absl::InfiniteDuration());
// For all that is queued on the current GPU.
Result SynchronizeGpu();

// A kernel's error is a fault, which every later call for its GPU returns.
using Kernel = std::function<absl::Status()>;
Result Launch(void* stream, Kernel kernel);

// It may not call the runtime, and no two run at once.
Result LaunchHostFunction(void* stream, std::function<void()> function);

// Between any two places. Only a copy that a GPU's engine can make is queued:
// one from pageable memory reads it at once, and any other waits for the
// stream.
Result Copy(const void* from, void* to, size_t bytes, void* stream);

// For an SDK that is told the direction. It refuses memory that is not where
// the flags say, and pageable memory, whose order those SDKs do not keep.
Result Copy(bool from_device, bool to_device, const void* from, void* to,
            size_t bytes, void* stream);

// Events. One that is pending is kNotReady.

Result CreateEvent(void** event);
Result Record(void* event, void* stream);
Result Query(void* event);
Result WaitFor(void* event, void* stream);

// Capture. What is queued meanwhile never runs.

Result BeginCapture(void* stream, cuda::CaptureMode mode);
Result EndCapture(void* stream);
Result GetCapture(void* stream, cuda::CaptureStatus* status);
void ExchangeCaptureMode(cuda::CaptureMode* mode);

// What Ascend can do to a stream.

// Ends what it has queued, by the `interrupt` that it was last given. The
// copies among that are dropped, the events are never reached, and a stream
// that waits for one is stuck. Once it is destroyed, the next new stream has
// its handle.
void SetInterrupt(void* stream, std::function<void()> interrupt);
Result AbortStream(void* stream);

// As when a task fails: likewise, but for good, and only Synchronize() says so.
void FailStream(void* stream);

}  // namespace weft::testing::fake

#endif  // WEFT_TESTING_FAKES_RUNTIME_H_
