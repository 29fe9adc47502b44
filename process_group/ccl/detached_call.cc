#include "weft/process_group/ccl/detached_call.h"

#include <utility>

#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft::ccl {

absl::StatusOr<DetachedCall> DetachedCall::Start(
    absl::AnyInvocable<void()> body) {
  DetachedCall call;
  auto run = [state = call.state_, body = std::move(body)]() mutable {
    body();
    const MutexLock lock(state->mutex);
    state->ended = true;
    state->changed.NotifyAll();
  };
  WEFT_ASSIGN_OR_RETURN(call.thread_,
                        StartThread("weft-detached", std::move(run)));
  return call;
}

DetachedCall::~DetachedCall() {
  if (thread_.joinable() && !Await(Deadline())) thread_.detach();
}

bool DetachedCall::Await(Deadline deadline) const {
  const MutexLock lock(state_->mutex);
  while (!state_->ended && state_->changed.WaitUntil(state_->mutex, deadline)) {
  }
  return state_->ended;
}

}  // namespace weft::ccl
