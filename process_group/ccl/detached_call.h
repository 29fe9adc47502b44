// A call into a library that cannot be interrupted, on a thread that can be
// left behind.

#ifndef WEFT_PROCESS_GROUP_CCL_DETACHED_CALL_H_
#define WEFT_PROCESS_GROUP_CCL_DETACHED_CALL_H_

#include <future>
#include <thread>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "weft/base/deadline.h"

namespace weft::ccl {

class DetachedCall {
 public:
  // `body` must own all that it uses.
  static absl::StatusOr<DetachedCall> Start(absl::AnyInvocable<void()> body);

  DetachedCall(DetachedCall&&) = default;

  // Does not wait for a body that is still running.
  ~DetachedCall();

  // Returns whether the body has ended.
  bool Await(Deadline deadline) const;

 private:
  DetachedCall() = default;

  std::future<void> ended_;
  std::jthread thread_;
};

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_DETACHED_CALL_H_
