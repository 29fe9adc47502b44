#include "weft/job/diagnostics/status_query.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/net/token.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

std::string ReportsOf(std::string_view name) {
  return absl::StrCat("reports/", name, "/");
}

}  // namespace

std::shared_ptr<Store> JobKeys(std::shared_ptr<Store> store,
                               std::string_view name) {
  return std::make_shared<PrefixStore>(
      std::move(store),
      absl::StrCat("job:", absl::WebSafeBase64Escape(name), "/"));
}

void Notify(Store& store, std::string_view key, std::string_view value) {
  // Whoever waits for the notice learns of a lost store by itself.
  store.Set(key, value, Lifetime::kConnection).IgnoreError();
  store.Delete(key).IgnoreError();
}

std::optional<std::string> AnswerKey(std::string_view query, int rank) {
  const std::vector<std::string_view> words =
      absl::StrSplit(query, ' ', absl::SkipEmpty());
  const std::string own = absl::StrCat(rank);
  if (words.empty() ||
      (words.size() > 1 &&
       std::find(words.begin() + 1, words.end(), own) == words.end())) {
    return std::nullopt;
  }
  return ReportsOf(words[0]) + own;
}

absl::StatusOr<std::map<int, Sighting>> QueryStatus(
    Store& job_keys, absl::Span<const int> ranks) {
  WEFT_ASSIGN_OR_RETURN(const std::string name, NewToken());
  const std::string reports = ReportsOf(name);

  std::mutex mutex;
  std::condition_variable changed;
  std::map<int, Sighting> seen;
  size_t answers = 0;
  bool listed = false;  // Whether the claims that existed have all been seen.
  const auto on_change = [&](std::string_view key,
                             std::optional<std::string_view> value) {
    std::lock_guard lock(mutex);
    int rank = 0;
    if (!absl::SimpleAtoi(key.substr(key.rfind('/') + 1), &rank)) {
      listed = true;
    } else if (!value ||
               !(ranks.empty() || std::ranges::count(ranks, rank) > 0)) {
      return;
    } else if (key.starts_with(kClaims)) {
      seen.try_emplace(rank, Sighting{std::string(*value),
                                      absl::DeadlineExceededError("silent")});
    } else if (seen.contains(rank)) {
      seen[rank].report = RankReport::Decode(*value);
      ++answers;
    }
    changed.notify_all();
  };
  WEFT_ASSIGN_OR_RETURN(const auto claims,
                        job_keys.Watch(kClaims, {.on_change = on_change}));
  WEFT_ASSIGN_OR_RETURN(const auto replies,
                        job_keys.Watch(reports, {.on_change = on_change}));
  Notify(job_keys, reports + "mark", "");
  Notify(job_keys, kStatusQueryKey,
         absl::StrCat(name, " ", absl::StrJoin(ranks, " ")));

  std::unique_lock lock(mutex);
  changed.wait_until(lock, DeadlineAfter(kAnswerTime),
                     [&] { return listed && answers >= seen.size(); });
  if (!listed) return absl::UnavailableError("the store does not respond");
  return seen;
}

}  // namespace weft
