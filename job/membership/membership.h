// This rank's place in the job, and its view of the others', kept in the store.
//
//   <job>/claim/<rank>         refuses a second process with the same rank
//   <job>/lobby/epoch           rank 0's name for this run of the job
//   <job>/<epoch>/ranks/<rank>  the rank's rank info, and later that it has
//   left
//
// Every key is tied to its writer's connection. A rank whose key goes without
// having said that it left has died. The kernel closes a dead process's
// connection at once, so this takes no heartbeat and cannot mistake a slow rank
// for a dead one. Nothing outlives a run, so a store or relay can serve any
// number of them under one name, however they ended.

#ifndef WEFT_JOB_MEMBERSHIP_MEMBERSHIP_H_
#define WEFT_JOB_MEMBERSHIP_MEMBERSHIP_H_

#include <atomic>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "weft/base/deadline.h"
#include "weft/base/thread.h"
#include "weft/job/bootstrap/store_link.h"
#include "weft/job/diagnostics/report.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/job/membership/rank_info.h"
#include "weft/job/options.h"

namespace weft {

// Thread-safe. The rank leaves the job when the last reference goes.
class Membership {
 public:
  // Called one at a time, and never after Unobserve has returned.
  class Observer {
   public:
    // `fate` completes a sentence about the rank: "has died".
    virtual void OnRankGone(int job_rank, const absl::Status& fate) = 0;
    virtual void OnStoreLost(const absl::Status& cause) = 0;
    virtual GroupReport Report() = 0;

   protected:
    ~Observer() = default;
  };

  // Returns once every rank has joined.
  static absl::StatusOr<std::shared_ptr<Membership>> Join(
      const JobOptions& options);

  ~Membership();

  const RankInfo& info(int job_rank) const { return *ranks_[job_rank].info; }
  const StoreLink& link() const { return link_; }

  // The keys of this epoch of this job.
  const std::shared_ptr<Store>& store() const { return store_; }

  // Tells the observer what has happened so far, and then what happens.
  void Observe(Observer* observer);
  void Unobserve(Observer* observer);

  // Runs a task that calls the store, without waiting for it. A store that has
  // stopped answering then holds up nobody.
  void InBackground(absl::AnyInvocable<void()> task);

  // Once the world group has failed or the store has gone silent, leaving does
  // not wait long, and rank 0 does not keep its store up for stragglers.
  void NoteFailure() { failed_ = true; }

  // Undoes that, once every rank that is left is in a working group again.
  void NoteRecovery() { failed_ = false; }

  // If `error` is a store client's word that it has lost the store, gives the
  // job's own, which knows who served it.
  absl::Status ExplainLoss(const absl::Status& error);

  // For the error about `ranks` of a group, which did not arrive: "rank 2 (...)
  // is alive and last finished ...", for the first few. Returns a little after
  // kAnswerTime at the latest.
  std::string Locate(absl::Span<const Member> members,
                     absl::Span<const int> ranks);

  // Tells a launcher that the others have given up on this rank.
  void NoteEvicted(int job_rank);

  // Tells the launcher of a rank on whose account others may fail: see
  // kLeavingKey.
  void NoteLeaving(int job_rank);

  // Takes that back, as this rank makes a new group.
  void NoteGoingOn();

 private:
  struct Rank {
    std::optional<RankInfo> info;
    bool gone = false;
  };

  Membership(const JobOptions& options, StoreLink link);

  // The deleter. It waits for no other rank: see job/membership/departures.h.
  static void Leave(Membership* leaver);

  // The steps of joining.
  absl::Status Claim();
  absl::StatusOr<std::string> FindEpoch(Deadline deadline);
  absl::Status Enter(const std::string& epoch, Deadline deadline);

  absl::Status PublishEpoch(const std::string& epoch, bool open);
  absl::Status DidNotArrive(const std::vector<int>& ranks) const;

  void OnLobby(std::string_view key, std::optional<std::string_view> value);
  void OnRank(std::string_view key, std::optional<std::string_view> value);
  void OnLost(const absl::Status& why);

  // These need the lock.
  absl::Status Admit(int rank, std::string_view encoded_info);
  absl::Status CheckClusterLabels() const;
  void PostGoodbye();
  bool MayDisconnect() const;
  void Answer(std::string_view query);
  void NoteGone(int rank, const absl::Status& fate);

  const RankInfo self_;
  const absl::Duration timeout_;
  const std::string place_;  // WEFT_RELAY or WEFT_STORE, if either is set.
  const StoreLink link_;
  const std::shared_ptr<Store> job_store_;
  std::shared_ptr<Store> store_;
  bool claimed_ = false;
  std::atomic<bool> failed_ = false;
  std::set<int> leavers_;  // Those noted. Only `background_` uses it.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Rank> ranks_;
  int joined_ = 0;
  std::map<int, absl::Status> fates_;
  absl::Status store_lost_;
  absl::Status obstacle_;   // The first reason why the job cannot start.
  std::string open_epoch_;  // Empty unless ranks may still join.
  bool started_ = false;
  bool said_goodbye_ = false;
  std::vector<Observer*> observers_;  // Oldest first.

  std::unique_ptr<Subscription> lobby_;
  std::unique_ptr<Subscription> subscription_;
  SerialExecutor background_{"weft-notices"};
  SerialExecutor status_queries_{"weft-query"};
};

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_MEMBERSHIP_H_
