#include "weft/testing/fakes/runtime.h"

#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/testing/fakes/timeline.h"

// Returns the result of `call` unless that is a success.
#define WEFT_TRY(call) \
  if (const Result result = (call); result != Result::kSuccess) return result

namespace weft::testing::fake {
namespace {

using cuda::CaptureMode;
using cuda::CaptureStatus;
using enum Result;

constexpr size_t kCapacity = size_t{16} << 30;

// No process has addresses from here on. None is used twice, so a stale one is
// caught too.
constexpr uintptr_t kFirstAddress = uintptr_t{1} << 55;

struct Block {
  Memory kind;
  int gpu;
  size_t bytes;
  std::shared_ptr<void> memory;
};

struct Queue {
  explicit Queue(int on) : gpu(on) {}

  // Whether what was queued after `earlier` aborts is not to run.
  bool Drops(int earlier) const { return failed || aborts != earlier; }

  const int gpu;
  const std::shared_ptr<Timeline> timeline = std::make_shared<Timeline>();
  std::atomic<int> aborts = 0;
  std::atomic<bool> failed = false;
  std::atomic<CaptureStatus> capture = CaptureStatus::kNone;
  // Under the host's lock.
  std::function<void()> interrupt;
  CaptureMode capture_mode = CaptureMode::kGlobal;
  std::thread::id capturer;
};
using QueuePtr = std::shared_ptr<Queue>;

// An event, as it was last recorded.
struct Mark {
  int gpu = 0;
  QueuePtr queue;
  size_t position = 0;
  bool captured = false;
  std::shared_ptr<std::atomic<bool>> discarded;
};

struct Host {
  std::atomic<int> count = kGpus;
  std::array<std::atomic<bool>, kGpus> faulted = {};
  std::atomic<int> captures = 0;
  std::mutex host_function;

  std::mutex mutex;
  uintptr_t next_address = kFirstAddress;
  std::map<uintptr_t, Block> blocks;
  std::array<QueuePtr, kGpus> default_queues;
  std::map<void*, QueuePtr> queues;
  std::deque<char> handles;
  std::vector<void*> handles_to_reuse;
  // Those of destroyed streams too, while they run.
  std::multimap<int, std::weak_ptr<Timeline>> timelines;
  std::deque<Mark> marks;
};

Host& TheHost() {
  static absl::NoDestructor<Host> host;
  return *host;
}

thread_local int current = -1;
thread_local bool in_host_function = false;
thread_local CaptureMode capture_mode = CaptureMode::kGlobal;

// What every call for the current GPU checks first.
Result Enter() {
  if (in_host_function) return kNotPermitted;
  if (current < 0) return kInvalidContext;
  return TheHost().faulted[current] ? kIllegalAddress : kSuccess;
}

// Likewise, for a call that no capture sees. It spoils those that forbid it.
Result EnterUnsafely() {
  WEFT_TRY(Enter());
  if (TheHost().captures == 0 || capture_mode == CaptureMode::kRelaxed) {
    return kSuccess;
  }
  Result result = kSuccess;
  const std::lock_guard lock(TheHost().mutex);
  for (const auto& [handle, queue] : TheHost().queues) {
    const bool forbids = queue->capturer == std::this_thread::get_id()
                             ? queue->capture_mode != CaptureMode::kRelaxed
                             : queue->capture_mode == CaptureMode::kGlobal &&
                                   capture_mode == CaptureMode::kGlobal;
    if (queue->capture == CaptureStatus::kNone || !forbids) continue;
    queue->capture = CaptureStatus::kInvalidated;
    result = kCaptureUnsupported;
  }
  return result;
}

// Needs the lock.
QueuePtr NewQueue() {
  auto queue = std::make_shared<Queue>(current);
  std::erase_if(TheHost().timelines,
                [](const auto& each) { return each.second.expired(); });
  TheHost().timelines.emplace(current, queue->timeline);
  return queue;
}

// Null if there is no such stream.
QueuePtr Find(void* stream) {
  Host& host = TheHost();
  const std::lock_guard lock(host.mutex);
  if (stream != nullptr) {
    const auto found = host.queues.find(stream);
    return found == host.queues.end() ? nullptr : found->second;
  }
  if (current < 0) return nullptr;
  if (!host.default_queues[current]) host.default_queues[current] = NewQueue();
  return host.default_queues[current];
}

// Enter(), for a stream that must be the current GPU's.
Result Enter(void* stream, QueuePtr& queue) {
  WEFT_TRY(Enter());
  queue = Find(stream);
  return queue != nullptr && queue->gpu == current ? kSuccess : kInvalidHandle;
}

// A call that a capture cannot hold spoils it.
Result Spoil(Queue& queue, Result error) {
  if (queue.capture == CaptureStatus::kNone) return kSuccess;
  queue.capture = CaptureStatus::kInvalidated;
  return error;
}

Result Push(const QueuePtr& queue, Kernel kernel) {
  if (queue->capture == CaptureStatus::kInvalidated) return kCaptureInvalidated;
  if (queue->capture == CaptureStatus::kActive) return kSuccess;
  queue->timeline->Push([gpu = queue->gpu, kernel = std::move(kernel)] {
    current = gpu;
    const absl::Status status = kernel();
    if (status.ok()) return;
    std::fprintf(stderr, "fake GPU %d: %s\n", gpu, status.ToString().c_str());
    TheHost().faulted[gpu] = true;
  });
  return kSuccess;
}

// The allocation around an address, cut to what lies from there on.
std::optional<Block> BlockFrom(const void* address) {
  const auto at = reinterpret_cast<uintptr_t>(address);
  const std::lock_guard lock(TheHost().mutex);
  auto next = TheHost().blocks.upper_bound(at);
  if (next == TheHost().blocks.begin()) return std::nullopt;
  const auto& [start, block] = *--next;
  if (at - start >= block.bytes) return std::nullopt;
  return Block{block.kind,
               block.gpu,
               block.bytes - (at - start),
               {block.memory,
                static_cast<std::byte*>(block.memory.get()) + (at - start)}};
}

// Where a copy finds `bytes`, on any GPU. Null if they are not all there.
void* Reach(const void* address, size_t bytes) {
  if (const std::optional<Block> block = BlockFrom(address)) {
    return bytes <= block->bytes ? block->memory.get() : nullptr;
  }
  return reinterpret_cast<uintptr_t>(address) < kFirstAddress
             ? const_cast<void*>(address)
             : nullptr;
}

absl::Status IllegalAccess(const void* address, size_t bytes) {
  return absl::InternalError(absl::StrCat("illegal access to ", bytes,
                                          " bytes at ", absl::Hex(address)));
}

absl::Status CopyNow(const void* from, void* to, size_t bytes) {
  const void* const source = Reach(from, bytes);
  void* const target = Reach(to, bytes);
  if (!source || !target) return IllegalAccess(source ? to : from, bytes);
  std::memcpy(target, source, bytes);
  return absl::OkStatus();
}

Mark Read(void* event) {
  const std::lock_guard lock(TheHost().mutex);
  return *static_cast<Mark*>(event);
}

void Interrupt(Queue& queue) {
  ++queue.aborts;
  const std::lock_guard lock(TheHost().mutex);
  if (queue.interrupt) queue.interrupt();
}

}  // namespace

void HideGpus() { TheHost().count = 0; }
int Count() { return TheHost().count; }
int Current() { return current; }

int CurrentOrFirst() {
  if (current < 0) Select(0);
  return current;
}

Result Select(int gpu) {
  if (gpu < -1 || gpu >= Count()) return kInvalidDevice;
  current = gpu;
  return kSuccess;
}

Result Allocate(Memory kind, void** data, size_t bytes) {
  WEFT_TRY(EnterUnsafely());
  if (bytes == 0) return kInvalidValue;
  void* memory = nullptr;
  if (bytes > kCapacity || posix_memalign(&memory, 256, bytes) != 0) {
    return kOutOfMemory;
  }
  // Nothing may count on zeros. Pinned rings are too large to fill for nothing.
  if (kind == Memory::kDevice) std::memset(memory, 0xDE, bytes);
  const std::lock_guard lock(TheHost().mutex);
  auto address = reinterpret_cast<uintptr_t>(memory);
  if (kind == Memory::kDevice) {
    address = TheHost().next_address;
    TheHost().next_address += (bytes / 4096 + 2) * 4096;
  }
  TheHost().blocks[address] = {kind, current, bytes, {memory, std::free}};
  *data =
      reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  return kSuccess;
}

Result Free(Memory kind, void* data) {
  WEFT_TRY(EnterUnsafely());
  const std::lock_guard lock(TheHost().mutex);
  const auto found = TheHost().blocks.find(reinterpret_cast<uintptr_t>(data));
  if (found == TheHost().blocks.end() || found->second.kind != kind) {
    return kInvalidValue;
  }
  TheHost().blocks.erase(found);
  return kSuccess;
}

Memory KindOf(const void* data) {
  const std::optional<Block> block = BlockFrom(data);
  return block ? block->kind : Memory::kPageable;
}

size_t AllocatedBytes(int gpu, Memory kind) {
  size_t total = 0;
  const std::lock_guard lock(TheHost().mutex);
  for (const auto& [start, block] : TheHost().blocks) {
    if (block.gpu == gpu && block.kind == kind) total += block.bytes;
  }
  return total;
}

absl::StatusOr<std::byte*> Resolve(const void* address, size_t bytes) {
  if (bytes == 0) return nullptr;
  const std::optional<Block> block = BlockFrom(address);
  if (!block || bytes > block->bytes ||
      (block->kind == Memory::kDevice && block->gpu != current)) {
    return IllegalAccess(address, bytes);
  }
  return static_cast<std::byte*>(block->memory.get());
}

Result CreateStream(void** stream) {
  WEFT_TRY(Enter());
  Host& host = TheHost();
  const std::lock_guard lock(host.mutex);
  if (host.handles_to_reuse.empty()) {
    *stream = &host.handles.emplace_back();
  } else {
    *stream = host.handles_to_reuse.back();
    host.handles_to_reuse.pop_back();
  }
  host.queues[*stream] = NewQueue();
  return kSuccess;
}

Result DestroyStream(void* stream) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  if (stream == nullptr) return kInvalidHandle;
  queue->timeline->Close();
  const std::lock_guard lock(TheHost().mutex);
  TheHost().queues.erase(stream);
  if (queue->aborts > 0) TheHost().handles_to_reuse.push_back(stream);
  return kSuccess;
}

int GpuOf(void* stream) {
  const QueuePtr queue = Find(stream);
  return queue == nullptr ? -1 : queue->gpu;
}

Result Synchronize(void* stream, absl::Duration timeout) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  WEFT_TRY(Spoil(*queue, kCaptureUnsupported));
  WEFT_TRY(EnterUnsafely());
  if (!queue->timeline->Reach(queue->timeline->end(), DeadlineAfter(timeout))) {
    return kNotReady;
  }
  return queue->failed ? kLaunchFailed : Enter();
}

Result SynchronizeGpu() {
  WEFT_TRY(EnterUnsafely());
  std::vector<std::pair<std::shared_ptr<Timeline>, size_t>> ends;
  {
    const std::lock_guard lock(TheHost().mutex);
    const auto [first, last] = TheHost().timelines.equal_range(current);
    for (auto each = first; each != last; ++each) {
      if (auto alive = each->second.lock())
        ends.emplace_back(alive, alive->end());
    }
  }
  for (const auto& [timeline, end] : ends) timeline->Reach(end, Deadline());
  for (const auto& [timeline, end] : ends) timeline->Reach(end, Never());
  return Enter();
}

Result Launch(void* stream, Kernel kernel) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  return Push(queue, std::move(kernel));
}

Result LaunchHostFunction(void* stream, std::function<void()> function) {
  return Launch(stream, [function = std::move(function)] {
    const std::lock_guard alone(TheHost().host_function);
    in_host_function = true;
    function();
    in_host_function = false;
    return absl::OkStatus();
  });
}

Result Copy(const void* from, void* to, size_t bytes, void* stream) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  if (!Reach(from, bytes) || !Reach(to, bytes)) return kInvalidValue;
  const Memory source = KindOf(from);
  const Memory target = KindOf(to);
  if (target == Memory::kPageable ||
      (source != Memory::kDevice && target != Memory::kDevice)) {
    WEFT_TRY(Synchronize(stream));
    return CopyNow(from, to, bytes).ok() ? kSuccess : kInvalidValue;
  }
  std::vector<char> read;
  if (source == Memory::kPageable) {
    read.assign(static_cast<const char*>(from),
                static_cast<const char*>(from) + bytes);
  }
  return Push(queue,
              [=, read = std::move(read), before = queue->aborts.load()] {
                if (queue->Drops(before)) return absl::OkStatus();
                return CopyNow(read.empty() ? from : read.data(), to, bytes);
              });
}

Result Copy(bool from_device, bool to_device, const void* from, void* to,
            size_t bytes, void* stream) {
  const auto is = [](const void* data, bool on_device) {
    const std::optional<Block> block = BlockFrom(data);
    return block &&
           (on_device ? block->kind == Memory::kDevice && block->gpu == current
                      : block->kind == Memory::kPinned);
  };
  return (from_device || to_device) && is(from, from_device) &&
                 is(to, to_device)
             ? Copy(from, to, bytes, stream)
             : kInvalidValue;
}

Result CreateEvent(void** event) {
  WEFT_TRY(Enter());
  const std::lock_guard lock(TheHost().mutex);
  *event = &TheHost().marks.emplace_back(Mark{current});
  return kSuccess;
}

Result Record(void* event, void* stream) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  if (Read(event).gpu != current) return kInvalidHandle;
  Mark mark = {.gpu = current,
               .queue = queue,
               .captured = queue->capture != CaptureStatus::kNone,
               .discarded = std::make_shared<std::atomic<bool>>(false)};
  // Only a stream that can be interrupted can lose an event. Any other's is
  // reached at once if the stream is idle.
  std::unique_lock lock(TheHost().mutex);
  if (queue->interrupt || queue->failed) {
    WEFT_TRY(Push(queue, [=, before = queue->aborts.load()] {
      *mark.discarded = queue->Drops(before);
      return absl::OkStatus();
    }));
  }
  mark.position = queue->timeline->end();
  std::swap(*static_cast<Mark*>(event), mark);
  return kSuccess;
}

Result Query(void* event) {
  WEFT_TRY(EnterUnsafely());
  const Mark mark = Read(event);
  if (mark.queue == nullptr) return kSuccess;
  if (mark.captured) {
    Spoil(*mark.queue, kCapturedEvent);
    return kCapturedEvent;
  }
  const bool reached = mark.queue->timeline->Reach(mark.position, Deadline());
  return reached && !*mark.discarded ? Enter() : kNotReady;
}

Result WaitFor(void* event, void* stream) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  const Mark mark = Read(event);
  if (mark.queue == nullptr) return kSuccess;
  if (mark.captured) return mark.queue == queue ? kSuccess : kNotSupported;
  WEFT_TRY(Spoil(*queue, kCaptureIsolation));
  return Push(queue, [=, before = queue->aborts.load()] {
    mark.queue->timeline->Reach(mark.position, Never());
    while (*mark.discarded && !queue->Drops(before)) {
      absl::SleepFor(absl::Milliseconds(5));
    }
    return absl::OkStatus();
  });
}

Result BeginCapture(void* stream, CaptureMode mode) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  if (stream == nullptr) return kCaptureUnsupported;
  const std::lock_guard lock(TheHost().mutex);
  if (queue->capture != CaptureStatus::kNone) return kIllegalState;
  queue->capture = CaptureStatus::kActive;
  queue->capture_mode = mode;
  queue->capturer = std::this_thread::get_id();
  ++TheHost().captures;
  return kSuccess;
}

Result EndCapture(void* stream) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  const CaptureStatus was = queue->capture.exchange(CaptureStatus::kNone);
  if (was == CaptureStatus::kNone) return kIllegalState;
  --TheHost().captures;
  return was == CaptureStatus::kActive ? kSuccess : kCaptureInvalidated;
}

Result GetCapture(void* stream, CaptureStatus* status) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  *status = queue->capture;
  return kSuccess;
}

void ExchangeCaptureMode(CaptureMode* mode) { std::swap(*mode, capture_mode); }

void SetInterrupt(void* stream, std::function<void()> interrupt) {
  const std::lock_guard lock(TheHost().mutex);
  TheHost().queues.at(stream)->interrupt = std::move(interrupt);
}

Result AbortStream(void* stream) {
  QueuePtr queue;
  WEFT_TRY(Enter(stream, queue));
  Interrupt(*queue);
  return Synchronize(stream);
}

void FailStream(void* stream) {
  const QueuePtr queue = Find(stream);
  queue->failed = true;
  Interrupt(*queue);
}

}  // namespace weft::testing::fake
