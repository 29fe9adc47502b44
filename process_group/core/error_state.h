// A group's first error, and the work of finding out who caused it.

#ifndef WEFT_PROCESS_GROUP_CORE_ERROR_STATE_H_
#define WEFT_PROCESS_GROUP_CORE_ERROR_STATE_H_

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/base/mutex.h"
#include "weft/base/timer.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/control_channel.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/member.h"

namespace weft {

// How long before a call's deadline the ranks are asked for their progress, so
// that a silent rank has had its time to answer when the deadline comes.
inline std::chrono::nanoseconds QueryLead(std::chrono::nanoseconds timeout) {
  constexpr std::chrono::seconds kLongest(2);
  static_assert(absl::FromChrono(kLongest) == kAnswerTime);
  return std::min<std::chrono::nanoseconds>(timeout / 2, kLongest);
}

// The operation in an error that no one message has caused.
inline constexpr std::string_view kAnyMessage = "a send or a receive";

// A call that has come within QueryLead of its deadline.
struct LateCall {
  std::string operation;
  std::chrono::nanoseconds timeout;
  Deadline deadline;
  int64_t sequence = 0;  // Of a collective; 0 for a send or a receive.
  int peer = -1;         // Of a send or a receive; negative for any.
};

// Thread-safe, and calls nothing that could call back into the group.
class ErrorState {
 public:
  // `control` may be null.
  ErrorState(std::string group, std::vector<Member> members, Engine& engine,
             Backend& backend, ControlChannel* control);

  const std::string& group() const { return group_; }
  const std::vector<Member>& members() const { return members_; }

  bool failed() const { return failed_.load(); }

  // OK, or the first cause.
  absl::Status cause();

  // Calls `listener` with the first cause before any call can return it, or now
  // if there is one. It runs under this object's lock.
  void OnFailure(absl::AnyInvocable<void(const absl::Status&)> listener);

  // Once this returns, the group does not fail by itself any more.
  void Stop() { alarm_.Stop(); }

  // Unless the group has failed already, these fail it and abort the backend.
  // Fail and FailSoon throw nothing, even if there is no memory.

  // For a cause that this rank found in `operation`. Tells the other ranks.
  // `leaver` is the rank whose leaving or abort that is, if any.
  void Fail(std::string_view operation, const absl::Status& cause,
            std::optional<int> leaver = std::nullopt);

  // For a call that needs a rank that has left.
  void FailWithout(std::string_view operation, int leaver);

  // For a cause that the other ranks know of.
  void Adopt(const absl::Status& cause);

  // For an error of the backend, such as a reset connection. That is usually
  // the symptom of a death, so this waits briefly for news of the cause.
  void FailWithSymptom(std::string_view operation, const absl::Status& symptom);

  // The same in kAnyMessage, for a caller that must not wait. The group fails a
  // little later.
  void FailSoon(const absl::Status& symptom);

  // Asks the ranks for their progress, to see who holds the call up, and fails
  // only if its deadline has passed and the answers are in. Does not block, and
  // returns when to call it again if the call is still in flight.
  Deadline FailIfOverdue(const LateCall& call);

  // The error for a call that was in flight when the group failed.
  absl::Status Interrupt(std::string_view operation);

  // The error for a later call: the first that any call was given.
  absl::Status Error(std::string_view operation);

  // Puts the operation and the group in front of a status's message.
  absl::Status Annotate(std::string_view operation,
                        const absl::Status& status) const;

 private:
  // Returns whether `cause` was the first.
  bool Record(const absl::Status& cause);
  void AbortCalls();
  Deadline NewsDeadline(const absl::Status& symptom) const;

  std::string Blame(const LateCall& call,
                    const std::vector<std::optional<Progress>>& answers) const;

  const std::string group_;
  const std::vector<Member> members_;
  Engine& engine_;
  Backend& backend_;
  ControlChannel* const control_;

  std::atomic<bool> failed_ = false;
  Mutex mutex_;
  absl::Status cause_ ABSL_GUARDED_BY(mutex_);
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  absl::AnyInvocable<void(const absl::Status&)> listener_
      ABSL_GUARDED_BY(mutex_);
  // What FailSoon was given first.
  absl::Status symptom_ ABSL_GUARDED_BY(mutex_);
  Alarm alarm_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_ERROR_STATE_H_
