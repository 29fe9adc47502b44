// A vendor's stream-ordered collective library, behind a thin adapter.
//
// An adapter only translates, and says in its traits what the library lacks. It
// waits for nothing and fills no gap: deadlines, events, aborts and the other
// collectives are the Communicator's work. The communicator's device is current
// during each call that concerns one. docs/vendors.md has the steps.

#ifndef WEFT_PROCESS_GROUP_CCL_LIBRARY_H_
#define WEFT_PROCESS_GROUP_CCL_LIBRARY_H_

#include <cstddef>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/collectives.h"
#include "weft/tensor/device.h"
#include "weft/tensor/reduce.h"

namespace weft::ccl {

// Thread-safe.
class Library {
 public:
  // The native handles of a communicator and of a stream.
  struct Queue {
    void* comm = nullptr;
    void* stream = nullptr;
  };

  struct Seat {
    friend bool operator==(Seat, Seat) = default;

    int rank = 0;
    int size = 0;
  };

  // The defaults are NCCL's.
  struct Traits {
    // No call gets more elements, or more bytes where it takes bytes. A power
    // of two.
    size_t max_count = std::numeric_limits<size_t>::max() / 16 + 1;
    // Without Abort, there is StopStream. Nothing is then queued until the
    // ranks have agreed, and only on the communicator's own stream. A launch
    // that is stuck is ended by Destroy, from another thread.
    bool has_abort = true;
    // Whether two threads may be queuing calls for one device.
    bool is_reentrant = true;
    // Whether Exchange takes several messages to or from one peer.
    bool takes_repeated_peers = true;
    // Whether Reduce takes a null output on a rank that is not the root.
    bool takes_null_output = true;
    // Whether a process's devices must join in one call: ConnectTogether.
    bool connects_together = false;
  };

  virtual ~Library() = default;

  // As in WEFT_BACKEND: "nccl".
  virtual std::string_view name() const = 0;
  virtual Traits traits() const { return {}; }

  // What the ranks of a new communicator must share: bytes, of any length.
  // Some libraries need a current device for it, which the second form sees to.
  virtual absl::StatusOr<std::string> NewId() = 0;
  absl::StatusOr<std::string> NewIdOn(Device& device);

  // The id of a communicator that the environment describes, if there is one
  // and this has not given it yet. Each rank has an id of its own for it.
  virtual std::optional<std::string> TakePresetId() { return std::nullopt; }

  // Both block until every rank has called, and cannot be interrupted. The
  // second gives `devices` the ranks from `first` on.
  virtual absl::StatusOr<void*> Connect(std::string_view id, Seat seat) = 0;
  virtual absl::StatusOr<std::vector<void*>> ConnectTogether(
      std::string_view id, Seat first, absl::Span<Device* const> devices);

  virtual absl::StatusOr<Seat> SeatOf(void* comm) = 0;

  // An error that has happened in the background, if any. Does not block.
  virtual absl::Status Poll(void* comm) = 0;

  // Both free the handle. The first lets the peers finish, and may wait for
  // them. The second makes what is queued end at once.
  virtual absl::Status Destroy(void* comm) = 0;
  virtual absl::Status Abort(void* comm);

  // Ends what is running on a stream and discards the rest, events included.
  virtual absl::Status StopStream(void* stream);

  // A library that can fuses the calls that a thread makes between these two.
  virtual absl::Status StartGroup() { return absl::OkStatus(); }
  virtual absl::Status EndGroup() { return absl::OkStatus(); }

  // In that very type. An average divides by the number of ranks.
  virtual bool CanReduce(DType dtype, ReduceOp op) const = 0;

  // Counts are in elements, and are those of one rank's result.
  virtual absl::Status AllReduce(Queue queue, const void* in, void* out,
                                 size_t count, DType dtype, ReduceOp op) = 0;
  virtual absl::Status Reduce(Queue queue, const void* in, void* out,
                              size_t count, DType dtype, ReduceOp op,
                              int root) = 0;
  virtual absl::Status ReduceScatter(Queue queue, const void* in, void* out,
                                     size_t count, DType dtype,
                                     ReduceOp op) = 0;

  virtual absl::Status Broadcast(Queue queue, MutableBytes data, int root) = 0;
  virtual absl::Status AllGather(Queue queue, Bytes in, void* out) = 0;

  // The messages run at the same time. None is empty or for this rank itself.
  virtual absl::Status Exchange(Queue queue, absl::Span<const Outgoing> sends,
                                absl::Span<const Incoming> receives) = 0;
};

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_LIBRARY_H_
