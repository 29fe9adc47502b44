#include "weft/store/meeting.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft {
namespace {

// How long before its deadline AwaitLeader begins to look for who is missing.
constexpr absl::Duration kShortestLook = absl::Milliseconds(200);
constexpr absl::Duration kLongestLook = absl::Seconds(2);

}  // namespace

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

Watcher Meeting::NewWatcher(Listener listener, Reports reports) {
  const auto on_change = [this, listener = std::move(listener)](
                             std::string_view key,
                             std::optional<std::string_view> record) {
    const auto [step, who] = SplitKey(key);
    if (listener) Abort(listener(step, who, record));
    if (record && who >= 0) Note(step, who, *record);
  };
  return {.on_change = on_change, .reports = reports};
}

absl::Status Meeting::Watch(std::string_view prefix, Listener listener,
                            std::function<void(const absl::Status&)> on_lost,
                            Reports reports) {
  Watcher watcher = NewWatcher(std::move(listener), reports);
  watcher.on_lost = std::move(on_lost);
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Subscription> subscription,
                        store_.Watch(prefix, std::move(watcher)));
  const MutexLock lock(mutex_);
  subscriptions_.push_back(std::move(subscription));
  return absl::OkStatus();
}

absl::Status Meeting::StartLateWatch(std::string prefix) {
  const MutexLock lock(mutex_);
  LateWatch& watch = late_watches_.emplace_back();
  const auto start = [this, &watch, prefix = std::move(prefix)] {
    watch.subscription =
        store_.Watch(prefix, NewWatcher({}, Reports::kSets)).value_or(nullptr);
  };
  WEFT_ASSIGN_OR_RETURN(watch.thread, StartThread("weft-connect", start));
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

absl::StatusOr<Meeting::Result> Meeting::AwaitLeader(
    std::string_view result_step, int leader, std::string_view step,
    absl::Span<const int> all, Deadline deadline) {
  const absl::Duration left = TimeUntil(deadline);
  const absl::Duration look = std::clamp(left / 2, kShortestLook, kLongestLook);
  WEFT_ASSIGN_OR_RETURN(
      Result result, Gather(result_step, {leader}, DeadlineAfter(left - look)));
  if (result.missing.empty()) return result;

  // Without a thread the leader may still answer.
  const absl::Status looking = StartLateWatch(absl::StrCat(step, "/"));
  deadline = std::max(deadline, DeadlineAfter(kShortestLook));
  WEFT_ASSIGN_OR_RETURN(result, Gather(result_step, {leader}, deadline));
  if (result.missing.empty()) return result;
  WEFT_RETURN_IF_ERROR(looking);
  WEFT_ASSIGN_OR_RETURN(const Result posted, Gather(step, all, deadline));
  if (!posted.missing.empty()) result.missing = posted.missing;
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
