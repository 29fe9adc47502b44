// How the launchers of a job that spans hosts agree on its ranks, and tell each
// other of failures. All of it goes through these keys of the job's store:
//
//   node/K   Node K's info. Tied to its connection, so it goes when K does.
//   verdict  Whether the job starts: every node's info, or the reason why not.
//   failure  The first failure after that, or the one that replaces it.
//   done/K   How node K's ranks have ended.
//
// Any node may propose the verdict or the failure. The first proposal stands,
// so all nodes report the same one.
//
// As a rule, a node may go once it is done, unless another may yet replace the
// failure. Under --keep-going or --restarts the outcome depends on all, so each
// stays until all are done or gone. They see those changes in one order, and so
// come to the same conclusion. A restart begins from nothing, with a new store
// and a new Nodes. Not thread-safe.

#ifndef WEFT_TOOLS_LAUNCH_NODES_H_
#define WEFT_TOOLS_LAUNCH_NODES_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/executor.h"
#include "weft/base/mutex.h"
#include "weft/net/endpoint.h"
#include "weft/store/meeting.h"
#include "weft/store/store.h"
#include "weft/store/tcp_store.h"
#include "weft/tools/launch/environment.h"
#include "weft/tools/launch/failure.h"
#include "weft/tools/launch/options.h"

namespace weft::launch {

// What a launcher tells the others about itself.
struct NodeInfo {
  // Of all that launchers tell each other. It comes first, in every version.
  static constexpr uint32_t kVersion = 1;

  static auto Fields(auto& self) {
    return std::tie(self.version, self.ranks, self.attempt, self.settings,
                    self.who);
  }

  uint32_t version = kVersion;
  int ranks = 0;
  int attempt = 0;
  std::string settings;  // What all nodes must have in common.
  std::string who;       // "node 1 (host-b, pid 77)".
};

class Nodes {
 public:
  // `options` must outlive this. `on_failure` is called at most once, on
  // another thread, when the job fails on any node.
  Nodes(const Options& options, Endpoint store, std::string token,
        std::function<void(const Failure&)> on_failure);
  ~Nodes();

  // Waits for all nodes. An error names those that are missing, doubled or at
  // odds. A node that comes after the start is refused, and disturbs nothing.
  //
  // `attempt` is how many restarts this launcher has seen. One that was itself
  // started again has seen fewer than the rest, so the highest count is the
  // job's.
  absl::StatusOr<Assignment> Join(int attempt);

  // Tells the other nodes. Does not block.
  void Report(const Failure& failure);

  // Says how this node's ranks have ended. Does not block.
  absl::Status Finish(Outcome outcome);

  // Whether this node must stay for the whole job's outcome.
  bool stays() const { return options_.keep_going || options_.restarts > 0; }

  // That outcome, or nullopt if it is still open after `wait`.
  std::optional<Outcome> AwaitOutcome(absl::Duration wait);

  // Before a restart, waits for node 0 to take this attempt's store down.
  void AwaitEndOfStore();

  // Otherwise, waits for Finish to get through. Node 0, whose store the others
  // need, then waits for them to leave. Once anything has failed, neither takes
  // longer than `timeout`. Returns the job's failure so far.
  std::optional<Failure> Leave(absl::Duration timeout);

 private:
  absl::Status Connect();
  absl::StatusOr<std::string> Propose(std::string_view verdict);
  absl::StatusOr<std::string> AgreeOnVerdict(Deadline deadline);
  absl::Status DidNotArrive(const std::vector<int>& missing) const;
  absl::StatusOr<Assignment> ReadVerdict(std::string_view verdict) const;

  // The meeting's listeners. An error is a reason why the job cannot start.
  absl::Status OnChange(std::string_view step, int node,
                        std::optional<std::string_view> record);
  void OnLost(const absl::Status& why);

  absl::Status NoteArrival(int node, std::string_view record)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteFailure(const Failure& failure)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteGone(int node) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void NoteDone(int node, const Outcome& outcome)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool AllHaveEnded() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool OthersHaveLeft() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayLeave() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Options& options_;
  const Endpoint endpoint_;
  const std::string token_;
  const std::function<void(const Failure&)> on_failure_;
  NodeInfo info_;
  bool reported_ = false;

  Mutex mutex_;
  CondVar changed_;
  // The `who` of each node that has been seen.
  std::map<int, std::string> names_ ABSL_GUARDED_BY(mutex_);
  std::set<int> gone_ ABSL_GUARDED_BY(mutex_);
  std::set<int> done_ ABSL_GUARDED_BY(mutex_);
  std::optional<std::string> verdict_ ABSL_GUARDED_BY(mutex_);
  std::optional<Failure> failure_ ABSL_GUARDED_BY(mutex_);
  // On nodes that a failure has not ended.
  Deadline give_up_at_ ABSL_GUARDED_BY(mutex_) = Never();
  // Of the nodes that are done or gone, and whether that is all, if they stay.
  Outcome outcome_ ABSL_GUARDED_BY(mutex_);
  bool concluded_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status lost_ ABSL_GUARDED_BY(mutex_);

  std::shared_ptr<TcpStore> connection_;
  std::unique_ptr<Store> store_;
  std::optional<Meeting> meeting_;
  // Keeps a store that has gone silent from holding up the caller.
  SerialExecutor sender_{"weft-nodes"};
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_NODES_H_
