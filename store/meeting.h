// How processes meet through a store: in each step, everybody posts a record
// and waits for the others'. Ranks join a job, make a group and answer a status
// query this way, and so do the launchers of a job's nodes.
//
//   Meeting meeting(store);
//   WEFT_RETURN_IF_ERROR(meeting.Watch(""));
//   WEFT_RETURN_IF_ERROR(meeting.Post("address", rank, address));
//   WEFT_ASSIGN_OR_RETURN(const Meeting::Result all,
//                         meeting.Gather("address", ranks, deadline));
//
// A record has the key "<step>/<who>", which is tied to its writer's
// connection. Waiting is done on a local copy of the first record under each
// key. So a wait can be aborted, and a writer may delete its records without
// asking who has read them.
//
// If everybody watches, the store's work is the square of their number. So
// where they may be many, one leader gathers the records and posts a result,
// for which the others call AwaitLeader.

#ifndef WEFT_STORE_MEETING_H_
#define WEFT_STORE_MEETING_H_

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/base/mutex.h"
#include "weft/store/store.h"

namespace weft {

// Thread-safe, but for Unwatch.
class Meeting {
 public:
  // Hears of each change before a waiter does, as a Watcher would. A record
  // that goes, as it does with its writer, has no value. An error aborts the
  // meeting.
  using Listener = std::function<absl::Status(
      std::string_view step, int who, std::optional<std::string_view> record)>;

  struct Result {
    std::vector<std::string> records;  // As listed; empty for the missing.
    std::vector<int> missing;
  };

  // Between a key, and its step and `who`. A key that ends in no number is all
  // step, and its `who` is -1.
  static std::string Key(std::string_view step, int who);
  static std::pair<std::string_view, int> SplitKey(std::string_view key);

  // `store` must outlive this.
  explicit Meeting(Store& store) : store_(store) {}

  // Follows the keys that start with `prefix`, besides those so far.
  absl::Status Watch(std::string_view prefix, Listener listener = {},
                     std::function<void(const absl::Status&)> on_lost = {},
                     Reports reports = Reports::kAll);

  // Once this returns, no listener is running or will run.
  void Unwatch() { subscriptions_.clear(); }

  absl::Status Post(std::string_view step, int who, std::string_view record);

  // Posts, unless another process is `who` already. Then it gives that record.
  absl::StatusOr<std::optional<std::string>> Claim(std::string_view step,
                                                   int who,
                                                   std::string_view record);

  // Adds a record to the local copy alone.
  void Note(std::string_view step, int who, std::string_view record);

  // Waits for a record from each of `all`, up to the deadline. The only error
  // is the cause of an abort that came before the last of them.
  absl::StatusOr<Result> Gather(std::string_view step,
                                absl::Span<const int> all, Deadline deadline);

  // Waits for the leader's record in `result_step`, which must be watched. That
  // is the one record of the result. If it does not come, the missing are those
  // of `all` who have posted nothing in `step`, or else the leader. `step` need
  // not be watched.
  absl::StatusOr<Result> AwaitLeader(std::string_view result_step, int leader,
                                     std::string_view step,
                                     absl::Span<const int> all,
                                     Deadline deadline);

  // The records so far, by `who`.
  std::map<int, std::string> Records(std::string_view step);

  // Ends the waits, now and later. The first cause stands, and OK is none.
  void Abort(const absl::Status& cause);

  // The cause, or OK if there is none by the deadline.
  absl::Status AwaitAbort(Deadline deadline);

 private:
  // A watch that is started on a thread, since the store may be silent.
  struct LateWatch {
    std::unique_ptr<Subscription> subscription;
    std::jthread thread;
  };

  Watcher NewWatcher(Listener listener, Reports reports);
  absl::Status StartLateWatch(std::string prefix);

  Store& store_;

  Mutex mutex_;
  CondVar changed_;
  std::map<std::string, std::map<int, std::string>> steps_
      ABSL_GUARDED_BY(mutex_);
  absl::Status cause_ ABSL_GUARDED_BY(mutex_);

  std::vector<std::unique_ptr<Subscription>> subscriptions_;
  std::list<LateWatch> late_watches_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft

#endif  // WEFT_STORE_MEETING_H_
