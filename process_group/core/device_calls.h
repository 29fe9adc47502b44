// A group's collectives on an accelerator's tensors. They take one of two ways.
//
// Launched: a vendor's library carries the whole call, queued on a stream. The
// ranks check over the host that they agree, and no stream is released until
// they have. That check waits for no earlier call's work on the device: only
// the worker does, in the call's turn.
//
// Driven by the host: the worker waits for the inputs, and runs the call, which
// is staged or crosses between clusters.
//
// A library connects ranks in the first call that needs it, and that launch
// waits for the peers and cannot safely be aborted. So a call is launched after
// its check, unless it is async and the very same was launched before.
// Either way a thread's calls are launched in its order, whatever their groups.
//
// A vendor's library can only block, so the worker and the checker here are
// threads of the job's pool, which a group holds while it has such a call.

#ifndef WEFT_PROCESS_GROUP_CORE_DEVICE_CALLS_H_
#define WEFT_PROCESS_GROUP_CORE_DEVICE_CALLS_H_

#include <atomic>
#include <cstddef>
#include <unordered_set>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/mutex.h"
#include "weft/process_group/call_options.h"
#include "weft/process_group/core/group_parts.h"
#include "weft/process_group/core/pieces.h"
#include "weft/process_group/core/request.h"
#include "weft/process_group/core/sequencer.h"
#include "weft/process_group/device_backend.h"
#include "weft/process_group/work.h"

namespace weft {

// Thread-safe.
class DeviceCalls {
 public:
  DeviceCalls(const GroupParts& group, Sequencer& sequencer);

  // Some tensor of the request is not on the host, though it may be unused.
  Work Submit(const Request& request, const CallOptions& options,
              absl::Duration timeout);

 private:
  class Call;
  class DrivenCall;
  class LaunchedCall;

  absl::StatusOr<Placement> Locate(const Request& request,
                                   const CallOptions& options) const;

  // Both return once the call has its number. `stream` is the caller's.
  Work Drive(const Request& request, Placement placement, Stream& stream,
             absl::Duration timeout);
  // Unless the call is async on the group's stream, it is also checked by then.
  Work Launch(const Request& request, const CallOptions& options,
              Launcher& launcher, Stream& stream, absl::Duration timeout);

  // Whether a call with the same types, sizes and peers was made before.
  bool IsRepeated(const Request& request) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Queues the request's data moves. One at a time, in the group's order.
  absl::Status Queue(const Request& request, Collectives& collectives);

  Backend& backend_;
  ErrorState& errors_;
  Sequencer& sequencer_;
  SerialExecutor& reaper_;

  // Makes the order of launches and of checks that of the sequence numbers.
  Mutex mutex_;
  std::unordered_set<size_t> signatures_ ABSL_GUARDED_BY(mutex_);
  Pieces pieces_;

  // The calls that are yet to be launched, or driven to their end. A later call
  // may need their results, so none is launched early while there are any.
  std::atomic<int> held_ = 0;

  SerialExecutor checker_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_DEVICE_CALLS_H_
