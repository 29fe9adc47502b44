// A vendor's device runtime, behind a thin adapter. RuntimeDevices makes
// Devices of it.
//
// An adapter only translates, and is never given an empty allocation or copy.
// From BusId() on, a call concerns the device that is current on the calling
// thread. A null stream is that device's default one.

#ifndef WEFT_TENSOR_RUNTIME_H_
#define WEFT_TENSOR_RUNTIME_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"

namespace weft {

// Thread-safe.
class Runtime {
 public:
  enum class Direction : uint8_t { kToDevice, kToHost, kWithinDevice };

  // The defaults are what every runtime can do.
  struct Traits {
    // What both addresses of a copy within a device must be multiples of.
    size_t copy_alignment = 1;
    // Whether kWithinDevice also copies between two of its devices, and a
    // stream can wait for the other's event.
    bool has_peers = false;
    // Whether it has QueueHostFunction(), and QueuePoisonUnless().
    bool has_host_functions = false;
    bool has_poison_kernel = false;
    // Whether an event may be recorded again before it is reached, without
    // disturbing the streams that wait for it.
    bool records_pending_events = false;
    // The variable that hides devices from a process, for errors.
    const char* visibility_variable = nullptr;
  };

  virtual ~Runtime() = default;

  // How its devices' names begin: "npu".
  virtual std::string_view name() const = 0;

  virtual Traits traits() const { return {}; }

  // Comes before any other call, and starts the runtime if it needs that.
  virtual absl::StatusOr<int> CountDevices() = 0;

  // Comes before any other call for that device, and never from two threads.
  virtual absl::Status Open(int /*index*/) { return absl::OkStatus(); }

  // Of the calling thread.
  virtual std::optional<int> CurrentDevice() = 0;
  virtual absl::Status SetDevice(int index) = 0;

  // Runs `body` with that device current, and then restores the one that was.
  virtual absl::Status RunAsCurrent(int index,
                                    absl::FunctionRef<absl::Status()> body);

  // Tells the devices of one host apart, however a process numbers them.
  virtual absl::StatusOr<std::string> BusId(int index) = 0;

  virtual absl::Status Allocate(void** data, size_t bytes) = 0;
  virtual absl::Status Free(void* data) = 0;
  virtual absl::Status AllocatePinned(void** data, size_t bytes) = 0;
  virtual absl::Status FreePinned(void* data) = 0;

  // Asked only about memory that was allocated elsewhere.
  virtual absl::StatusOr<bool> IsOnDevice(const void* data) = 0;
  virtual bool IsPinned(const void* /*data*/) { return false; }

  virtual absl::Status CreateStream(void** stream) = 0;
  virtual absl::Status DestroyStream(void* stream) = 0;
  virtual absl::Status Synchronize(void* stream) = 0;

  // The handle by which to use a stream that was created elsewhere, or why it
  // cannot be used.
  virtual absl::StatusOr<void*> Borrow(void* stream) { return stream; }

  // Whether what is queued on the stream now would go into a graph.
  virtual absl::StatusOr<bool> IsCapturing(void* /*stream*/) { return false; }

  // With pageable memory it need not keep the stream's order, and may block.
  virtual absl::Status QueueCopy(Direction direction, const void* from,
                                 void* to, size_t bytes, void* stream) = 0;

  // `function` runs on a thread of the runtime's, and must not call it.
  virtual absl::Status QueueHostFunction(void (*function)(void*),
                                         void* argument, void* stream);

  // As Stream::PoisonUnless().
  virtual absl::Status QueuePoisonUnless(
      const uint64_t* word, uint64_t expected,
      absl::Span<const absl::Span<std::byte>> ranges, void* stream);

  // Events are never destroyed, but recorded again.
  virtual absl::Status CreateEvent(void** event) = 0;
  virtual absl::Status Record(void* event, void* stream) = 0;
  virtual absl::StatusOr<bool> Reached(void* event) = 0;
  virtual absl::Status WaitFor(void* event, void* stream) = 0;

 protected:
  // For the few lines in which an adapter checks a result.
  static absl::Status Failure(std::string_view call, std::string_view reason,
                              bool out_of_memory);
};

}  // namespace weft

#endif  // WEFT_TENSOR_RUNTIME_H_
