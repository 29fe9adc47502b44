#include "weft/job/diagnostics/status_query.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/net/token.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// A local step. Its one record is the query's name, once the store has shown
// that it has taken the query and reported every claim.
constexpr std::string_view kSent = "sent";

std::string ReportsOf(std::string_view name) {
  return absl::StrCat("reports/", name);
}

bool IsAsked(const std::vector<int>& ranks, int rank) {
  return ranks.empty() || std::ranges::count(ranks, rank) > 0;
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
  WireReader in(query);
  const std::string_view name = in.Until(' ');
  std::vector<int> ranks;
  if (!in.done()) in.Read(ranks);
  if (name.empty() || !in.done() || !IsAsked(ranks, rank)) return std::nullopt;
  return Meeting::Key(ReportsOf(name), rank);
}

absl::Status StatusQuery::TrySend() {
  WEFT_ASSIGN_OR_RETURN(const std::string name, NewToken());
  const std::string reports = ReportsOf(name);
  WEFT_RETURN_IF_ERROR(meeting_.Watch(kClaim));
  WEFT_RETURN_IF_ERROR(meeting_.Watch(reports, [=, this](auto, int who, auto) {
    if (who < 0) meeting_.Note(kSent, 0, name);
    return absl::OkStatus();
  }));
  Notify(job_keys_, kStatusQueryKey,
         absl::StrCat(name, " ", ranks_.empty() ? "" : WireEncode(ranks_)));
  Notify(job_keys_, reports, "");
  return absl::OkStatus();
}

absl::StatusOr<std::map<int, Sighting>> StatusQuery::Await() {
  WEFT_ASSIGN_OR_RETURN(
      const Meeting::Result sent,
      meeting_.Gather(kSent, {0}, DeadlineAfter(kAnswerTime)));
  if (!sent.missing.empty()) {
    return absl::DeadlineExceededError("the store does not respond");
  }
  const Deadline deadline = DeadlineAfter(kAnswerTime);
  std::map<int, Sighting> seen;
  for (auto& [rank, description] : meeting_.Records(kClaim)) {
    if (!IsAsked(ranks_, rank)) continue;
    WEFT_ASSIGN_OR_RETURN(
        const Meeting::Result answer,
        meeting_.Gather(ReportsOf(sent.records[0]), {rank}, deadline));
    seen[rank] = {std::move(description),
                  answer.missing.empty()
                      ? RankReport::Decode(answer.records[0])
                      : absl::DeadlineExceededError("silent")};
  }
  return seen;
}

absl::StatusOr<std::map<int, Sighting>> QueryStatus(Store& job_keys,
                                                    std::vector<int> ranks) {
  StatusQuery query(job_keys, std::move(ranks));
  query.Send();
  return query.Await();
}

}  // namespace weft
