// Numbers a group's collectives and runs them in that order: a blocking one on
// its caller's thread, an async one as a task of the engine.
//
// A blocking call with nothing ahead of it takes no lock. It publishes that it
// has started and then looks for a reason not to; whoever has such a reason
// publishes that and then looks for a running call. Those accesses are
// sequentially consistent, so one side always sees the other.

#ifndef WEFT_PROCESS_GROUP_CORE_SEQUENCER_H_
#define WEFT_PROCESS_GROUP_CORE_SEQUENCER_H_

#include <atomic>
#include <chrono>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/base/mutex.h"
#include "weft/process_group/core/fast_path.h"
#include "weft/process_group/core/group_parts.h"
#include "weft/process_group/core/request.h"
#include "weft/process_group/core/runner.h"
#include "weft/process_group/work.h"

namespace weft {

// A collective that is queued.
class Task {
 public:
  virtual ~Task() = default;

  // Called in its turn, unless the group has failed.
  virtual absl::Status Run(Runner& runner) = 0;

  // Called last in any case, and after the backend's abort if there was one.
  // Once it returns, nothing may touch the call's buffers.
  virtual void Settle() {}

  // Whether those hold their thread, rather than wait through the engine.
  virtual bool blocks() const { return false; }
};

// Thread-safe.
class Sequencer {
 public:
  explicit Sequencer(const GroupParts& group);

  // For a collective that is to be enqueued.
  Completion NewCompletion() const { return Completion(engine_, queue_.get()); }

  // For a request in host memory.
  Work Submit(const Request& request, const CallOptions& options,
              absl::Duration timeout);

  // The same for a blocking call that is known to be valid.
  absl::Status Run(const EvenCall& call, absl::Duration timeout);

  // The caller hears `reason` at once, and the peers when the turn comes. If
  // telling them takes a shared communicator, the work lasts until then.
  Work Refuse(Collective collective, const absl::Status& reason,
              absl::Duration timeout);

  // Fails, and never calls the task, if the group has failed.
  absl::Status Enqueue(Collective collective, absl::Duration timeout,
                       std::shared_ptr<Task> task, Completion completion,
                       int64_t* sequence = nullptr);

  // Runs `check`, the only step of an enqueued collective that uses the
  // backend, on this thread and ahead of its turn: once those before it are
  // over, or have passed such a check. Its task waits for the result, and fails
  // with it.
  absl::Status RunAhead(int64_t sequence,
                        absl::FunctionRef<absl::Status(Runner&)> check);

  bool idle() const { return finished_.load().sequence == issued_; }

  // Waits for every collective so far, and returns how many there were.
  int64_t Drain();

  // Fails any collective past the last one that `rank` took part in.
  void OnFarewell(int rank, int64_t collectives);

  // Returns the running collective if it is late. Else sets the alarm.
  std::optional<LateCall> FindLate();

  Progress progress() const;

  // The running collective, if any.
  std::optional<Waiting> waiting() const;

 private:
  // One word, so that another thread can read it whole.
  struct Ticket {
    int64_t sequence : 56 = 0;
    Collective collective : 8 = Collective::kBarrier;
  };

  std::optional<LateCall> Running() const;

  // Takes the next ticket, and runs `body` on this thread. `size` is as for
  // CallTime.
  template <typename Body>
  absl::Status RunHere(Collective collective, absl::Duration timeout,
                       size_t size, Body body);

  // Waits for the ticket's turn, and runs `body`.
  template <typename Body>
  absl::Status RunInTurn(Ticket ticket, absl::Duration timeout, size_t size,
                         Body body);

  absl::Status RunQueued(Ticket ticket, absl::Duration timeout, Task& task);
  void AwaitTurn(Ticket ticket);
  absl::Status Fail(Ticket ticket, const absl::Status& status);

  // Fails the group if the running collective needs a rank that has left.
  void CheckQuorum();

  Engine& engine_;
  Backend& backend_;
  const int rank_;
  const int size_;
  ErrorState& errors_;
  FlightRecorder& recorder_;
  Alarm& alarm_;
  SerialExecutor& callbacks_;
  Runner runner_;

  std::atomic<int64_t> issued_ = 0;
  std::atomic<Ticket> started_ = Ticket();
  std::atomic<Ticket> finished_ = Ticket();
  std::atomic<Ticket> last_success_ = Ticket{-1};  // Set at the first failure.
  // Of the collective that started last.
  std::atomic<Deadline> deadline_;
  std::atomic<std::chrono::nanoseconds> timeout_;

  std::atomic<int64_t> checked_ = 0;  // The last that RunAhead passed.

  Mutex mutex_;
  // The rank that left earliest, and its last collective.
  int leaver_ ABSL_GUARDED_BY(mutex_) = -1;
  std::atomic<int64_t> last_possible_ = std::numeric_limits<int64_t>::max();

  // Keeps the queue in the order of the tickets.
  Mutex queue_mutex_;
  const std::shared_ptr<TaskQueue> queue_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_SEQUENCER_H_
