// This rank's place in the job, and its view of the others', kept in the store.
//
//   <job>/claim/<rank>          refuses a second process with the same rank
//   <job>/lobby/turn            the epoch, which is rank 0's name for this run
//                               of the job; a space; and rank 0's info
//   <job>/<epoch>/ranks/<rank>  the rank's info, which only rank 0 reads
//   <job>/<epoch>/news/roster/0     every rank's, or why the job cannot start
//   <job>/<epoch>/news/left/<rank>  that the rank has left, and why
//
// Every key is tied to its writer's connection. A rank whose key goes without
// having said that it left has died. The kernel closes a dead process's
// connection at once, so this takes no heartbeat and cannot mistake a slow rank
// for a dead one. Nothing outlives a run, so a store or relay can serve any
// number of them under one name, however they ended. The first three keys are
// the same in all versions, so that a rank of another is refused by name.

#ifndef WEFT_JOB_MEMBERSHIP_MEMBERSHIP_H_
#define WEFT_JOB_MEMBERSHIP_MEMBERSHIP_H_

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
#include "weft/base/deadline.h"
#include "weft/base/executor.h"
#include "weft/base/mutex.h"
#include "weft/job/bootstrap/store_link.h"
#include "weft/job/diagnostics/report.h"
#include "weft/job/membership/launcher_notices.h"
#include "weft/job/membership/rank_info.h"
#include "weft/job/options.h"
#include "weft/store/meeting.h"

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

  int world_size() const { return self_.world_size; }
  const RankInfo& info(int job_rank) const { return infos_[job_rank]; }
  const StoreLink& link() const { return link_; }
  LauncherNotices& launcher() { return launcher_; }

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
  // is alive and last finished ...", for the first few. Takes up to kAnswerTime
  // for a silent store, or for silent ranks.
  std::string Locate(absl::Span<const Member> members,
                     absl::Span<const int> ranks);

 private:
  Membership(const JobOptions& options, StoreLink link);

  // The deleter. It waits for no other rank: see job/membership/departures.h.
  static void Leave(Membership* leaver);

  // The steps of joining.
  absl::Status Claim();
  absl::Status Register(std::string_view epoch);
  absl::Status Lead(Deadline deadline);    // Rank 0.
  absl::Status Follow(Deadline deadline);  // The others.

  absl::Status PublishEpoch(std::string_view epoch);
  // Turns ranks that are missing into an error.
  absl::StatusOr<std::vector<std::string>> RequireAll(
      absl::StatusOr<Meeting::Result> result) const;

  // The meeting's listeners. An error is a reason why the job cannot start.
  absl::Status OnLobby(std::string_view key,
                       std::optional<std::string_view> value);
  absl::Status OnRank(int rank, std::optional<std::string_view> record);
  absl::Status OnLeft(int rank, std::string_view reason);
  void OnLost(const absl::Status& why);

  void Answer(std::string_view query);
  void SayGoodbye(std::string_view reason);
  absl::Status NoteGone(int rank, const absl::Status& fate)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::string NameOf(int rank) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool MayDisconnect() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const RankInfo self_;
  const int rank_ = self_.member.job_rank;
  const absl::Duration timeout_;
  const std::string place_;  // WEFT_RELAY or WEFT_STORE, if either is set.
  const StoreLink link_;
  const std::shared_ptr<Store> job_store_;
  std::atomic<bool> started_ = false;
  std::atomic<bool> failed_ = false;

  // These change only while joining.
  bool watching_ = false;
  bool claimed_ = false;
  std::string ranks_step_;
  std::string news_;  // The prefix.
  std::shared_ptr<Store> store_;
  absl::Status join_error_;
  // Until all have arrived, this needs the lock. The missing have world size 0.
  std::vector<RankInfo> infos_;

  Mutex mutex_;
  CondVar changed_;
  std::map<int, absl::Status> fates_ ABSL_GUARDED_BY(mutex_);
  absl::Status store_lost_ ABSL_GUARDED_BY(mutex_);
  bool saw_epoch_ ABSL_GUARDED_BY(mutex_) = false;
  bool said_goodbye_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<Observer*> observers_ ABSL_GUARDED_BY(mutex_);  // Oldest first.

  Meeting meeting_{*job_store_};
  // This and the store client's watcher thread serve all groups.
  SerialExecutor background_{"weft-notices"};
  LauncherNotices launcher_;
};

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_MEMBERSHIP_H_
