// Asks the ranks of a job where they are, from inside the job or from outside.
//
//   <job>/lobby/inquiry            a random name, and the ranks that are asked
//   <job>/reports/<name>/<rank>
//
// Both are notices, so nothing is left in the store. The keys, and the space
// after the name, are the same in all versions, so that another is named.

#ifndef WEFT_JOB_DIAGNOSTICS_STATUS_QUERY_H_
#define WEFT_JOB_DIAGNOSTICS_STATUS_QUERY_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/job/diagnostics/report.h"
#include "weft/store/meeting.h"
#include "weft/store/store.h"

namespace weft {

inline constexpr std::string_view kStatusQueryKey = "lobby/inquiry";

// <job>/claim/<rank> holds the rank's description while it is connected.
inline constexpr std::string_view kClaim = "claim";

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

// Asks `ranks`, or all if that is empty. The halves may run on two threads, so
// that a silent store holds up only the sender.
class StatusQuery {
 public:
  StatusQuery(Store& job_keys, std::vector<int> ranks)
      : job_keys_(job_keys), ranks_(std::move(ranks)), meeting_(job_keys) {}

  void Send() { meeting_.Abort(TrySend()); }

  // Gives the store kAnswerTime, after which the error is DeadlineExceeded, and
  // then the ranks as long. One that is not connected has no entry.
  absl::StatusOr<std::map<int, Sighting>> Await();

 private:
  absl::Status TrySend();

  Store& job_keys_;
  const std::vector<int> ranks_;
  Meeting meeting_;
};

// Both halves, on this thread.
absl::StatusOr<std::map<int, Sighting>> QueryStatus(Store& job_keys,
                                                    std::vector<int> ranks);

// The key under which `rank` should answer a status query, if it is asked.
std::optional<std::string> AnswerKey(std::string_view query, int rank);

}  // namespace weft

#endif  // WEFT_JOB_DIAGNOSTICS_STATUS_QUERY_H_
