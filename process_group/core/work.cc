#include "weft/process_group/work.h"

#include <atomic>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/base/executor.h"
#include "weft/base/fork.h"
#include "weft/base/mutex.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/engine.h"
#include "weft/tensor/device.h"

namespace weft {

struct Work::State {
  // Returns false at the deadline.
  bool Await(absl::FunctionRef<bool()> ready,
             Deadline deadline = Deadline::max()) {
    if (ready()) return true;
    // A group finishes its calls before it lets go of these.
    const std::shared_ptr<Engine> alive = engine.lock();
    const std::shared_ptr<TaskQueue> runner = queue.lock();
    if (alive == nullptr) return ready();
    ++waiters;
    const bool result =
        alive->Await(ready, {.deadline = deadline, .queue = runner.get()});
    --waiters;
    return result;
  }

  const ForkDetector origin;
  std::weak_ptr<Engine> engine;
  std::weak_ptr<TaskQueue> queue;
  std::atomic<int> waiters = 0;
  std::atomic<const Device*> device = nullptr;  // From the launch on.
  std::atomic<bool> done = false;               // Set under the lock.

  // Constant once done.
  absl::Status status;
  int source = -1;

  Mutex mutex;
  std::shared_ptr<Event> end ABSL_GUARDED_BY(mutex);  // Until it is done.
  std::vector<Callback> callbacks ABSL_GUARDED_BY(mutex);
};

absl::Status UsedAfterFork() {
  return absl::FailedPreconditionError(
      "this is a forked child, and the job and its groups belong to its "
      "parent");
}

bool Work::IsDone() const {
  if (!state_ || state_->origin.inherited() || state_->done) return true;
  // A caller that polls need not wait for the progress thread.
  if (const std::shared_ptr<Engine> engine = state_->engine.lock()) {
    engine->Await([&] { return state_->done.load(); },
                  {.deadline = Deadline()});
  }
  return state_->done;
}

absl::Status Work::WaitForState() const {
  if (state_->origin.inherited()) return UsedAfterFork();
  state_->Await([&] { return state_->done.load(); });
  return state_->status;
}

absl::Status Work::Wait(absl::Duration timeout) const {
  if (!state_ || state_->origin.inherited()) return Wait();
  if (state_->Await([&] { return state_->done.load(); },
                    DeadlineAfter(timeout))) {
    return state_->status;
  }
  return absl::DeadlineExceededError(
      absl::StrCat("stopped waiting after ", absl::FormatDuration(timeout),
                   "; the call goes on, and its buffers are still in use"));
}

absl::Status Work::OrderBefore(Stream& stream) const {
  if (!state_ || state_->origin.inherited()) return Wait();
  WEFT_RETURN_IF_ERROR(stream.CheckNotCapturing());
  state_->Await(
      [&] { return state_->done || state_->device == &stream.device(); });
  MutexLock lock(state_->mutex);
  if (state_->done) return state_->status;
  const std::shared_ptr<Event> end = state_->end;
  lock.Unlock();
  return stream.WaitFor(*end);
}

void Work::OnDone(Callback callback) const {
  if (state_ && !state_->origin.inherited()) {
    MutexLock lock(state_->mutex);
    if (!state_->done) {
      const absl::Status added = CatchOutOfMemory([&] {
        state_->mutex.AssertHeld();
        state_->callbacks.push_back(std::move(callback));
        return absl::OkStatus();
      });
      if (added.ok()) return;
    }
  }
  callback(Wait());  // NOLINT(bugprone-use-after-move): only if it was not.
}

int Work::source() const {
  if (!state_) return source_;
  return !state_->origin.inherited() && state_->done ? state_->source : -1;
}

Completion::Completion(Engine& engine, TaskQueue* queue) : engine_(&engine) {
  work_.state_ = std::make_shared<Work::State>();
  work_.state_->engine = engine.weak_from_this();
  if (queue != nullptr) work_.state_->queue = queue->weak_from_this();
}

bool Completion::awaited() const { return work_.state_->waiters > 0; }

void Completion::Launched(Device& device, std::shared_ptr<Event> end) const {
  Work::State& state = *work_.state_;
  {
    const MutexLock lock(state.mutex);
    state.end = std::move(end);
    state.device = &device;
  }
  engine_->Notify();
}

void Completion::Finish(const absl::Status& status, SerialExecutor& callbacks,
                        int source) const {
  const std::shared_ptr<Work::State>& state = work_.state_;
  MutexLock lock(state->mutex);
  state->status = status;
  state->source = source;
  state->end = nullptr;
  state->done = true;
  const bool has_callbacks = !state->callbacks.empty();
  lock.Unlock();
  engine_->Notify();
  if (!has_callbacks) return;
  const auto call_back = [state] {
    MutexLock its(state->mutex);
    std::vector<Work::Callback> all = std::move(state->callbacks);
    its.Unlock();
    for (Work::Callback& callback : all) callback(state->status);
  };
  if (!CatchOutOfMemory([&] { return callbacks.Post(call_back); }).ok())
    call_back();
}

}  // namespace weft
