// Asks the ranks of a job where they are, from inside the job or from outside.
//
//   <job>/lobby/query              a random name, and the ranks that are asked
//   <job>/reports/<name>/<rank>
//
// Both are notices, so nothing is left in the store.

#ifndef WEFT_JOB_DIAGNOSTICS_STATUS_QUERY_H_
#define WEFT_JOB_DIAGNOSTICS_STATUS_QUERY_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/job/diagnostics/report.h"
#include "weft/store/store.h"

namespace weft {

inline constexpr std::string_view kStatusQueryKey = "lobby/query";

// <job>/claim/<rank> holds the rank's description while it is connected.
inline constexpr std::string_view kClaims = "claim/";

// The keys of the job that WEFT_JOB calls `name`.
std::shared_ptr<Store> JobKeys(std::shared_ptr<Store> store,
                               std::string_view name);

// Sets a key and deletes it. Those who watch it hear, and nothing is left.
void Notify(Store& store, std::string_view key, std::string_view value);

struct Sighting {
  std::string description;  // "rank 2 (node-b, pid 8812)".
  // DeadlineExceeded if the rank is connected but has not answered.
  absl::StatusOr<RankReport> report;
};

// Asks `ranks`, or all if that is empty, and gives them kAnswerTime. A rank
// that is not connected to the store has no entry.
absl::StatusOr<std::map<int, Sighting>> QueryStatus(
    Store& job_keys, absl::Span<const int> ranks);

// The key under which `rank` should answer an status query, if it is asked.
std::optional<std::string> AnswerKey(std::string_view query, int rank);

}  // namespace weft

#endif  // WEFT_JOB_DIAGNOSTICS_STATUS_QUERY_H_
