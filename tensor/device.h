// Memory, copies, streams and events of the host or of one accelerator.
//
//   WEFT_ASSIGN_OR_RETURN(auto staging, device.AllocatePinned(bytes));
//   WEFT_ASSIGN_OR_RETURN(auto stream, device.NewStream());
//   WEFT_RETURN_IF_ERROR(stream->Copy(on_device, staging.get(), bytes));
//   WEFT_RETURN_IF_ERROR(stream->Synchronize(absl::Seconds(30)));
//
// One object stands for each device, so devices are compared by address. It
// must outlive its memory, streams and events. Every method here may be called
// from any thread, whichever accelerator is current on it.

#ifndef WEFT_TENSOR_DEVICE_H_
#define WEFT_TENSOR_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"

namespace weft {

class Device;

// A point in a stream, reached once all that was queued before it has finished.
// It may outlive the stream.
class Event {
 public:
  virtual ~Event() = default;

  // Does not block. An error means that the queued work failed.
  virtual absl::StatusOr<bool> Reached() = 0;

  // DeadlineExceeded only ends the wait: the queued work goes on.
  virtual absl::Status Wait(absl::Duration timeout) = 0;

  // The vendor's own object, such as a cudaEvent_t. Null on the host.
  virtual void* native_handle() const { return nullptr; }
};

// A queue of work that runs in order. The host's streams run each item before
// the call that queues it returns.
class Stream {
 public:
  using Ranges = absl::Span<const absl::Span<std::byte>>;

  virtual ~Stream() = default;

  virtual Device& device() const = 0;

  // The vendor's own object, such as a cudaStream_t. Two streams of a device
  // are the same queue if these are equal.
  virtual void* native_handle() const { return nullptr; }

  // Queues Device::Copy(). Both buffers must stay alive until it has run.
  virtual absl::Status Copy(const void* from, void* to, size_t bytes) = 0;

  // Marks the present end of the queue.
  virtual absl::StatusOr<std::unique_ptr<Event>> Record() = 0;

  // Holds back what is queued from now on until `event` is reached, without
  // blocking the caller. `event` comes from a stream of the same device, and
  // may be destroyed once this returns.
  virtual absl::Status WaitFor(Event& event) = 0;

  // Blocks until all that was queued so far has finished, as Event::Wait().
  absl::Status Synchronize(absl::Duration timeout);

  // FailedPrecondition while the stream is being captured into a graph, when
  // what is queued on it does not run.
  virtual absl::Status CheckNotCapturing() const { return absl::OkStatus(); }

  // Queues a write of ones to every bit of the device's memory in `ranges`.
  // That is NaN in each floating type, so it marks a result that never came.
  virtual absl::Status Poison(Ranges ranges);

  // Likewise, unless the device's `word` equals `expected` when the stream gets
  // there. Ranges may be pinned memory too. See Device::CanPoisonUnless().
  virtual absl::Status PoisonUnless(const uint64_t* word, uint64_t expected,
                                    Ranges ranges);
};

class Device {
 public:
  // Of every allocation: a cache line, and the widest vector.
  static constexpr size_t kAlignment = 64;

  // The host. It is never destroyed.
  static Device& Host();

  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  // "host", or an accelerator's kind and index: "cuda:0".
  virtual std::string_view name() const = 0;

  // Tells this piece of hardware from any other, in any process on any host.
  virtual std::string_view hardware_id() const { return name(); }

  // Uninitialised memory on this device, freed with its last owner; null for no
  // bytes. ResourceExhausted if there is not enough.
  virtual absl::StatusOr<std::shared_ptr<void>> Allocate(size_t bytes) = 0;

  // Likewise, but host memory that this device's streams can copy to and from
  // while the caller goes on.
  virtual absl::StatusOr<std::shared_ptr<void>> AllocatePinned(
      size_t bytes) = 0;

  // Returns once the bytes have arrived. Each buffer is on this device, on a
  // peer or on the host, and they do not overlap. It is not ordered with any
  // stream.
  virtual absl::Status Copy(const void* from, void* to, size_t bytes) = 0;

  // Whether each of the two accelerators can copy to and from the other.
  virtual bool IsPeer(const Device& /*other*/) const { return false; }

  // Whether its streams have PoisonUnless(), which takes a kernel.
  virtual bool CanPoisonUnless() const { return false; }

  // It runs independently of every other stream, the default one included.
  virtual absl::StatusOr<std::unique_ptr<Stream>> NewStream() = 0;

  // Where the work of a program that names no stream goes.
  virtual Stream& default_stream() = 0;

  // Runs `body` with this device current on the calling thread, as a vendor's
  // libraries expect, and then restores the one that was.
  virtual absl::Status RunAsCurrent(absl::FunctionRef<absl::Status()> body) {
    return body();
  }
};

}  // namespace weft

#endif  // WEFT_TENSOR_DEVICE_H_
