#include "weft/store/meeting.h"

#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"

namespace weft {

std::pair<std::string_view, int> Meeting::SplitKey(std::string_view key) {
  const size_t slash = key.rfind('/');
  if (int who = 0; slash != std::string_view::npos &&
                   absl::SimpleAtoi(key.substr(slash + 1), &who) && who >= 0) {
    return {key.substr(0, slash), who};
  }
  return {key, -1};
}

std::string Meeting::Key(std::string_view step, int who) {
  return absl::StrCat(step, "/", who);
}

absl::Status Meeting::Watch(std::string_view prefix, Listener listener,
                            std::function<void(const absl::Status&)> on_lost) {
  const auto on_change = [this, listener = std::move(listener)](
                             std::string_view key,
                             std::optional<std::string_view> record) {
    const auto [step, who] = SplitKey(key);
    if (listener) Abort(listener(step, who, record));
    if (record && who >= 0) Note(step, who, *record);
  };
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Subscription> subscription,
                        store_.Watch(prefix, {on_change, std::move(on_lost)}));
  subscriptions_.push_back(std::move(subscription));
  return absl::OkStatus();
}

absl::Status Meeting::Post(std::string_view step, int who,
                           std::string_view record) {
  return store_.Set(Key(step, who), record, Lifetime::kConnection);
}

absl::StatusOr<std::optional<std::string>> Meeting::Claim(
    std::string_view step, int who, std::string_view record) {
  WEFT_ASSIGN_OR_RETURN(const Store::Exchange claim,
                        store_.CompareAndSet(Key(step, who), std::nullopt,
                                             record, Lifetime::kConnection));
  if (claim.swapped) return std::nullopt;
  return claim.value.value_or("");
}

void Meeting::Note(std::string_view step, int who, std::string_view record) {
  const MutexLock lock(mutex_);
  // So the result follows from the order of events, whenever a waiter wakes.
  if (!cause_.ok()) return;
  steps_[std::string(step)].try_emplace(who, record);
  changed_.NotifyAll();
}

absl::StatusOr<Meeting::Result> Meeting::Gather(std::string_view step,
                                                absl::Span<const int> all,
                                                Deadline deadline) {
  const MutexLock lock(mutex_);
  const std::map<int, std::string>& records = steps_[std::string(step)];
  Result result;
  for (const int who : all) {
    while (!records.contains(who) && cause_.ok() && !HasPassed(deadline)) {
      changed_.WaitUntil(mutex_, deadline);
    }
    const auto found = records.find(who);
    if (found == records.end()) result.missing.push_back(who);
    result.records.push_back(found == records.end() ? "" : found->second);
  }
  if (!result.missing.empty() && !cause_.ok()) return cause_;
  return result;
}

std::map<int, std::string> Meeting::Records(std::string_view step) {
  const MutexLock lock(mutex_);
  return steps_[std::string(step)];
}

void Meeting::Abort(const absl::Status& cause) {
  if (cause.ok()) return;
  const MutexLock lock(mutex_);
  cause_.Update(cause);
  changed_.NotifyAll();
}

absl::Status Meeting::AwaitAbort(Deadline deadline) {
  const MutexLock lock(mutex_);
  while (cause_.ok() && changed_.WaitUntil(mutex_, deadline)) {
  }
  return cause_;
}

}  // namespace weft
