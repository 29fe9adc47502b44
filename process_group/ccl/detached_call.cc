#include "weft/process_group/ccl/detached_call.h"

#include <utility>

#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft::ccl {

absl::StatusOr<DetachedCall> DetachedCall::Start(
    absl::AnyInvocable<void()> body) {
  DetachedCall call;
  std::promise<void> ended;
  call.ended_ = ended.get_future();
  auto run = [ended = std::move(ended), body = std::move(body)]() mutable {
    body();
    ended.set_value();
  };
  WEFT_ASSIGN_OR_RETURN(call.thread_,
                        StartThread("weft-detached", std::move(run)));
  return call;
}

DetachedCall::~DetachedCall() {
  if (thread_.joinable() && !Await(Deadline())) thread_.detach();
}

bool DetachedCall::Await(Deadline deadline) const {
  return ended_.wait_until(deadline) == std::future_status::ready;
}

}  // namespace weft::ccl
