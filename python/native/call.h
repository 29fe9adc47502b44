// One call on a group, as the c10d::Work that PyTorch gets for it.
//
// The copies that views and lists need take effect in the order of the calls.
// A collective on the host makes them in its turn. A message has no turn, and
// is unpacked once it is done. On a GPU they are queued on the call's stream,
// before anything that depends on them: a wait for this or a later call, or a
// later call on the same storage.

#ifndef WEFT_PYTHON_NATIVE_CALL_H_
#define WEFT_PYTHON_NATIVE_CALL_H_

#include <atomic>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "c10/core/Event.h"
#include "torch/csrc/distributed/c10d/Work.hpp"
#include "weft/base/mutex.h"
#include "weft/python/native/buffers.h"
#include "weft/python/native/group.h"

namespace weft::python {

// PyTorch has two ways to give no timeout: zero and -1 ms.
inline std::optional<absl::Duration> ToDuration(std::chrono::milliseconds ms) {
  if (ms.count() <= 0) return std::nullopt;
  return absl::FromChrono(ms);
}

// A call as PyTorch asked for it.
struct Operation {
  c10d::OpType type;
  const char* title;  // The profiler shows it, with the shapes of `inputs`.
  at::TensorList inputs;
  std::vector<at::Tensor> results;
};

// Makes the call on Weft's group.
using Launch = absl::FunctionRef<Work(ProcessGroup&, const CallOptions&)>;

// A call that is async or on a GPU. It is thread-safe once started, and keeps
// itself, and so its memory, until it is done, whether or not the program does.
class Call final : public c10d::Work {
 public:
  using Ptr = c10::intrusive_ptr<Call>;

  // A group's unfinished collectives on a GPU, oldest first.
  class GpuQueue {
   public:
    std::vector<Ptr> Unfinished();
    void Add(const Ptr& call);

   private:
    std::atomic<bool> ever_used_ = false;  // Spares calls on the host a lock.
    Mutex mutex_;
    std::vector<c10::weak_intrusive_ptr<Call>> calls_ ABSL_GUARDED_BY(mutex_);
  };

  // A blocking collective on the host needs no Call. This throws its error, or
  // else returns a Work that is done.
  static c10::intrusive_ptr<c10d::Work> RunBlocking(
      Group& group, int rank, Operation operation, Buffers& buffers,
      std::chrono::milliseconds timeout, GpuQueue& queue, Launch launch);

  Call(std::shared_ptr<Group> group, int rank, Operation operation,
       Buffers buffers);

  // Throws if the call fails at once. As in PyTorch, one that is not `async`
  // blocks only the stream.
  void Start(bool async, std::chrono::milliseconds timeout, GpuQueue& queue,
             Launch launch);

  // On a GPU only the current stream waits, unless there is a timeout.
  bool wait(std::chrono::milliseconds timeout) override;
  void synchronize() override { wait(kNoTimeout); }
  void blockCurrentStream() override { wait(kNoTimeout); }

  bool isCompleted() override;
  bool isSuccess() const override { return error().ok(); }
  std::exception_ptr exception() const override;
  int sourceRank() const override { return work_.source(); }
  std::vector<at::Tensor> result() override;
  void abort() override { group_->Abort("Work.abort() was called"); }

  // Both complete once the call is done, on a GPU too.
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFutureResult() override;
  // Newer PyTorch asks this, for its flight recorder.
  bool hasFutureResult() const { return true; }

 private:
  bool is_message() const { return c10d::isP2POp(opType_); }
  Ptr self() { return Ptr::unsafe_reclaim_from_nonowning(this); }
  bool has_copies() const;

  void FollowGpuCalls(const std::vector<Ptr>& unfinished);
  std::vector<Ptr> Earlier() const;

  // Retiring a call completes it, and then runs its futures' callbacks.
  void RetireWhenDone();
  static void Retire(Ptr call);
  void SettleFutures();
  void OnComplete(absl::AnyInvocable<void()> callback);

  // Block this thread until the call is complete. Finish also throws its error.
  void Await(std::optional<absl::Duration> timeout);
  void Finish();

  // Once the call is done, or on a GPU once it has been launched.
  void Unpack();
  absl::Status OrderBeforeCurrentStream();

  // Once the call is done: finishes its copies, and lets go of its memory.
  void Complete();

  // Of a call that is done. OK until then.
  absl::Status error() const;

  const std::shared_ptr<Group> group_;
  const std::vector<at::Tensor> results_;
  weft::Work work_;
  Stream* stream_ = nullptr;
  std::optional<c10::Stream> torch_stream_;

  // Guards changes to the rest. No thread that holds it waits for a peer.
  mutable Mutex state_mutex_;
  Buffers buffers_;  // Start has it to itself.
  std::atomic<bool> must_unpack_ = false;
  // These two are constant once Unpack has returned.
  absl::Status unpacked_;
  std::optional<c10::Event> unpacked_event_;
  // Unfinished calls on a GPU that have copies.
  std::vector<Ptr> earlier_ ABSL_GUARDED_BY(state_mutex_);
  std::atomic<bool> complete_ = false;
  c10::intrusive_ptr<c10::ivalue::Future> future_ ABSL_GUARDED_BY(state_mutex_);
  std::vector<absl::AnyInvocable<void()>> on_complete_
      ABSL_GUARDED_BY(state_mutex_);
};

// What `_coalescing_manager` gets: several calls as one.
c10::intrusive_ptr<c10d::Work> Coalesce(std::vector<Call::Ptr> calls);

}  // namespace weft::python

#endif  // WEFT_PYTHON_NATIVE_CALL_H_
