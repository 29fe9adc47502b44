// The result of a call on a ProcessGroup.
//
//   Work work = group.AllReduce(in, out, ReduceOp::kSum, {.async = true});
//   ComputeSomethingElse();
//   WEFT_RETURN_IF_ERROR(work.Wait());
//
// A Work is a thread-safe handle that can be copied, dropped and kept past its
// group. The call goes on whether or not anyone waits. Until it is done, leave
// its inputs unchanged and its outputs unread, and keep borrowed memory alive.

#ifndef WEFT_PROCESS_GROUP_WORK_H_
#define WEFT_PROCESS_GROUP_WORK_H_

#include <memory>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"

namespace weft {

class Device;
class Engine;
class Event;
class SerialExecutor;
class Stream;
class TaskQueue;

class [[nodiscard]] Work {
 public:
  using Callback = absl::AnyInvocable<void(const absl::Status&)>;

  // Work that is already done.
  Work() = default;
  explicit Work(absl::Status status, int source = -1)
      : status_(std::move(status)), source_(source) {}

  // Whether the call has succeeded or failed, and has let go of its buffers.
  bool IsDone() const;

  // Waits until the call is done, which its deadline bounds. Meanwhile this
  // thread does the call's work.
  absl::Status Wait() const { return state_ ? WaitForState() : status_; }

  // Gives up with DeadlineExceeded after `timeout`. That only stops waiting:
  // the call goes on, and still owns its buffers.
  absl::Status Wait(absl::Duration timeout) const;

  // Holds back what is queued on `stream` from now on until the call's data is
  // ready. For a collective that NCCL carries alone, this waits until the ranks
  // have agreed, but not for the device. If the call fails after that, the
  // stream finds its outputs poisoned: see docs/gpus.md. Any other call has
  // steps on the host, and this is Wait().
  absl::Status OrderBefore(Stream& stream) const;

  // Calls `callback` once with the result: here and now if the call is done,
  // else on a thread of the job's, in order with the group's other callbacks,
  // possibly after Wait has returned. A callback may use the group, but must
  // not destroy it.
  void OnDone(Callback callback) const;

  // The rank that a finished Recv heard from. Otherwise, -1.
  int source() const;

 private:
  friend class Completion;
  struct State;

  absl::Status WaitForState() const;

  absl::Status status_;
  int source_ = -1;
  std::shared_ptr<State> state_;  // Null if the call was done on return.
};

// What every call on an inherited job, group or work gives.
absl::Status UsedAfterFork();

// The group's end of a Work that is not done yet.
class Completion {
 public:
  // `queue` is what runs the call, if anything does.
  explicit Completion(Engine& engine, TaskQueue* queue = nullptr);

  const Work& work() const { return work_; }

  // Whether a thread is blocked on the work.
  bool awaited() const;

  // Says that the ranks agree, and that the call's data is ready when `device`
  // reaches `end`.
  void Launched(Device& device, std::shared_ptr<Event> end) const;

  // Called once. The work's callbacks run on `callbacks`.
  void Finish(const absl::Status& status, SerialExecutor& callbacks,
              int source = -1) const;

 private:
  Engine* engine_;
  Work work_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_WORK_H_
