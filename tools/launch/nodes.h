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
// failure. Under --keep-going or --restarts
// the outcome depends on all, so each stays until all are done or gone. They
// see those changes in one order, and so come to the same conclusion. A restart
// begins from nothing, with a new store and a new Nodes. Not thread-safe.

#ifndef WEFT_TOOLS_LAUNCH_NODES_H_
#define WEFT_TOOLS_LAUNCH_NODES_H_

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/thread.h"
#include "weft/net/endpoint.h"
#include "weft/store/store.h"
#include "weft/store/tcp_store.h"
#include "weft/tools/launch/environment.h"
#include "weft/tools/launch/failure.h"
#include "weft/tools/launch/options.h"

namespace weft::launch {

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
  absl::Status Finish(const Outcome& outcome);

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
  struct NodeInfo {
    static NodeInfo Decode(std::string_view text);
    std::string Encode() const;

    int ranks = 0;
    int attempt = 0;
    std::string settings;  // What all nodes must have in common.
    std::string who;       // "node 1 (host-b, pid 77)".
  };

  absl::Status Connect();
  absl::StatusOr<std::string> AgreeOnVerdict(Deadline deadline);
  absl::StatusOr<Assignment> ReadVerdict(std::string_view verdict);
  void OnChange(std::string_view key, std::optional<std::string_view> value);
  void OnLost(const absl::Status& why);

  // These need `mutex_`.
  std::optional<std::string> Judge(bool out_of_time) const;
  void NoteFailure(const Failure& failure);
  void NoteGone(int node);
  void NoteDone(int node, const Outcome& outcome);
  void Conclude();
  bool AllHaveEnded() const;
  bool OthersHaveLeft() const;

  const Options& options_;
  const Endpoint endpoint_;
  const std::string token_;
  const std::function<void(const Failure&)> on_failure_;
  NodeInfo info_;
  bool reported_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int, NodeInfo> infos_;  // Of the nodes that have been seen.
  std::set<int> gone_;
  std::set<int> done_;
  std::optional<std::string> verdict_;
  std::optional<Failure> failure_;
  Deadline give_up_at_ = Never();  // On nodes that a failure has not ended.
  Outcome outcome_;                // Of the nodes that are done or gone.
  bool concluded_ = false;         // Whether that is all of them, if they stay.
  absl::Status lost_;

  std::shared_ptr<TcpStore> connection_;
  std::unique_ptr<Store> store_;
  std::unique_ptr<Subscription> subscription_;
  // Keeps a store that has gone silent from holding up the caller.
  SerialExecutor sender_{"weft-nodes"};
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_NODES_H_
