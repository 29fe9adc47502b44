// What can be chosen for a single call on a ProcessGroup.

#ifndef WEFT_PROCESS_GROUP_CALL_OPTIONS_H_
#define WEFT_PROCESS_GROUP_CALL_OPTIONS_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/tensor/tensor.h"

namespace weft {

// For a framework whose tensors are not all contiguous, and which therefore
// passes copies. Pack and Unpack run in the collective's turn, on any thread:
// after every earlier collective of the group, and before any later
// one. An error from either fails the group.
class Packing {
 public:
  virtual ~Packing() = default;

  virtual absl::Status Pack() = 0;    // Fills the inputs.
  virtual absl::Status Unpack() = 0;  // Takes the outputs, after a success.

  // False promises that both return at once, which saves an async call the
  // hand-off to a thread that may block.
  virtual bool has_copies() const { return true; }
};

// Each field has an initialiser, or -Wextra would warn of {.async = true}.
struct CallOptions {
  // Return at once, and let the call go on in the background.
  bool async = false;
  // Replaces the group's timeout. A collective's clock starts when those before
  // it have finished.
  std::optional<absl::Duration> timeout = std::nullopt;
  // For tensors on an accelerator. The call begins after all that is queued on
  // this stream so far. Null means the device's default stream.
  Stream* stream = nullptr;
  // Run on `stream` itself rather than on the group's own, so that what is
  // queued there later comes after the call. Even an async call then waits as
  // Work::OrderBefore does.
  bool run_on_stream = false;
  // For a collective on host tensors. Keep it until the call is done.
  Packing* packing = nullptr;
};

// The options of Send and Recv.
struct MessageOptions {
  int tag = 0;  // A receive matches only sends with its tag.
  bool async = false;
  std::optional<absl::Duration> timeout = std::nullopt;
  Stream* stream = nullptr;
  bool run_on_stream = false;
};

// The peer of a receive that takes a send from whichever rank comes first.
inline constexpr int kAnySource = -1;

// One send or receive of a batch.
struct Message {
  Tensor tensor;
  int peer = 0;
  int tag = 0;
};

// Consecutive rows of a tensor.
struct Slice {
  int64_t offset = 0;
  int64_t count = 0;
};

// What AllToAllSlices moves. With k slices for each rank, number i of those
// that go to rank r, or come from it, is at index r * k + i.
struct Slicing {
  absl::Span<const Slice> sends;
  absl::Span<const Slice> receives;
  int64_t row = 1;             // In elements.
  const char* noun = "slice";  // What errors call i. A literal.
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CALL_OPTIONS_H_
