#include "weft/process_group/work.h"

#include <condition_variable>
#include <mutex>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/base/fork.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/tensor/device.h"

namespace weft {

struct Work::State {
  // Returns whether the work is done. Needs the lock.
  bool Await(std::unique_lock<std::mutex>& lock, Deadline deadline) {
    if (done) return true;
    ++waiters;
    finished.wait_until(lock, deadline, [&] { return done; });
    --waiters;
    return done;
  }

  const ForkDetector origin;
  std::mutex mutex;
  std::condition_variable finished;
  int waiters = 0;
  bool done = false;
  // From the launch until it is done.
  Device* device = nullptr;
  std::shared_ptr<Event> end;
  // Constant once done.
  absl::Status status;
  int source = -1;
  std::vector<Callback> callbacks;
};

absl::Status UsedAfterFork() {
  return absl::FailedPreconditionError(
      "this is a forked child, and the job and its groups belong to its "
      "parent");
}

bool Work::IsDone() const {
  if (!state_ || state_->origin.inherited()) return true;
  std::lock_guard lock(state_->mutex);
  return state_->done;
}

absl::Status Work::WaitForState() const {
  if (state_->origin.inherited()) return UsedAfterFork();
  std::unique_lock lock(state_->mutex);
  while (!state_->Await(lock, Never())) {
  }
  return state_->status;
}

absl::Status Work::Wait(absl::Duration timeout) const {
  if (!state_ || state_->origin.inherited()) return Wait();
  std::unique_lock lock(state_->mutex);
  if (state_->Await(lock, DeadlineAfter(timeout))) return state_->status;
  return absl::DeadlineExceededError(
      absl::StrCat("stopped waiting after ", absl::FormatDuration(timeout),
                   "; the call goes on, and its buffers are still in use"));
}

absl::Status Work::OrderBefore(Stream& stream) const {
  if (!state_ || state_->origin.inherited()) return Wait();
  WEFT_RETURN_IF_ERROR(stream.CheckNotCapturing());
  std::unique_lock lock(state_->mutex);
  state_->finished.wait(
      lock, [&] { return state_->done || state_->device == &stream.device(); });
  if (state_->done) return state_->status;
  const std::shared_ptr<Event> end = state_->end;
  lock.unlock();
  return stream.WaitFor(*end);
}

void Work::OnDone(Callback callback) const {
  if (state_ && !state_->origin.inherited()) {
    std::lock_guard lock(state_->mutex);
    if (!state_->done) {
      state_->callbacks.push_back(std::move(callback));
      return;
    }
  }
  callback(Wait());
}

int Work::source() const {
  if (!state_ || state_->origin.inherited()) return -1;
  std::lock_guard lock(state_->mutex);
  return state_->source;
}

Completion::Completion() { work_.state_ = std::make_shared<Work::State>(); }

bool Completion::awaited() const {
  std::lock_guard lock(work_.state_->mutex);
  return work_.state_->waiters > 0;
}

void Completion::Launched(Device& device, std::shared_ptr<Event> end) const {
  Work::State& state = *work_.state_;
  std::lock_guard lock(state.mutex);
  state.device = &device;
  state.end = std::move(end);
  state.finished.notify_all();
}

void Completion::Finish(const absl::Status& status, SerialExecutor& callbacks,
                        int source) const {
  const std::shared_ptr<Work::State>& state = work_.state_;
  {
    std::lock_guard lock(state->mutex);
    state->status = status;
    state->source = source;
    state->done = true;
    state->end = nullptr;
  }
  state->finished.notify_all();

  if (state->callbacks.empty()) return;
  const auto call_back = [state] {
    for (Work::Callback& callback : std::exchange(state->callbacks, {})) {
      callback(state->status);
    }
  };
  if (!callbacks.Post(call_back).ok()) call_back();
}

}  // namespace weft
