#include "weft/job/membership/membership.h"

#include <algorithm>
#include <future>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "weft/base/status_macros.h"
#include "weft/job/membership/departures.h"
#include "weft/job/membership/launcher_notices.h"
#include "weft/net/address.h"
#include "weft/net/token.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// How long leaving waits on a job that has failed or a store that is silent.
constexpr absl::Duration kLastWords = absl::Seconds(2);

// How long the caller waits for the store to take its goodbye.
constexpr absl::Duration kGoodbyeTime = absl::Milliseconds(500);

constexpr std::string_view kConflictKey = "lobby/conflict";
constexpr std::string_view kRanks = "ranks/";
constexpr std::string_view kLeft = "left\t";

std::string ClaimKey(int rank) { return absl::StrCat(kClaims, rank); }

std::string PlaceOf(const JobOptions& options) {
  const std::optional<Endpoint>& place =
      options.relay ? options.relay : options.store;
  return place ? place->ToString() : "";
}

}  // namespace

Membership::Membership(const JobOptions& options, StoreLink link)
    : self_(RankInfo::From(options)),
      timeout_(options.timeout),
      place_(PlaceOf(options)),
      link_(std::move(link)),
      job_store_(JobKeys(link_.store, options.name)),
      ranks_(options.world_size) {}

absl::StatusOr<std::shared_ptr<Membership>> Membership::Join(
    const JobOptions& options) {
  const Deadline deadline = DeadlineAfter(options.timeout);
  // The last job there may still hold the port, or this rank's claim.
  if (const std::string place = PlaceOf(options); !place.empty()) {
    AwaitDeparturesFrom(place, deadline);
  }
  for (bool again = false;; again = true) {
    absl::StatusOr<StoreLink> link = OpenStoreLink(options);
    absl::Status status = link.status();
    if (status.ok()) {
      std::shared_ptr<Membership> membership(
          new Membership(options, *std::move(link)), Leave);
      status = membership->Claim();
      if (status.ok()) {
        const absl::StatusOr<std::string> epoch =
            membership->FindEpoch(deadline);
        status =
            epoch.ok() ? membership->Enter(*epoch, deadline) : epoch.status();
      }
      if (status.ok()) return membership;
      status = membership->ExplainLoss(status);
      std::lock_guard lock(membership->mutex_);
      membership->obstacle_ = status;
      if (membership->store_ != nullptr) return status;
    }
    // A rank that joins a second job may meet the first one's store, as rank 0
    // takes it down.
    const bool met_old_store = absl::IsUnavailable(status) && options.store &&
                               !options.store_is_external && options.rank != 0;
    if (!met_old_store || again) return status;
  }
}

absl::Status Membership::Claim() {
  // Its thread must be there when it has to say that no more can be started.
  WEFT_RETURN_IF_ERROR(background_.Start());
  WEFT_ASSIGN_OR_RETURN(
      lobby_,
      job_store_->Watch("lobby/",
                        {[this](auto key, auto value) { OnLobby(key, value); },
                         [this](const absl::Status& why) { OnLost(why); }}));
  WEFT_ASSIGN_OR_RETURN(
      const Store::Exchange claim,
      job_store_->CompareAndSet(ClaimKey(self_.member.job_rank), std::nullopt,
                                self_.Describe(), Lifetime::kConnection));
  claimed_ = claim.swapped;
  if (claimed_) return absl::OkStatus();
  const std::string text =
      absl::StrCat("two processes have one rank: ", claim.value.value_or(""),
                   " and ", self_.Describe(),
                   "; if they belong to two jobs, give each its own WEFT_JOB");
  Notify(*job_store_, kConflictKey, text);
  return absl::AlreadyExistsError(text);
}

absl::Status Membership::PublishEpoch(const std::string& epoch, bool open) {
  return job_store_->Set(kEpochKey,
                         absl::StrCat(open ? epoch : "", " ", self_.Encode()),
                         Lifetime::kConnection);
}

absl::StatusOr<std::string> Membership::FindEpoch(Deadline deadline) {
  if (self_.member.job_rank == 0) return NewToken();
  {
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] {
      return !open_epoch_.empty() || !obstacle_.ok();
    });
    WEFT_RETURN_IF_ERROR(obstacle_);
    if (!open_epoch_.empty()) return open_epoch_;
  }
  return DidNotArrive({0});
}

absl::Status Membership::Enter(const std::string& epoch, Deadline deadline) {
  const int rank = self_.member.job_rank;
  store_ = std::make_shared<PrefixStore>(job_store_, absl::StrCat(epoch, "/"));
  WEFT_ASSIGN_OR_RETURN(
      subscription_,
      store_->Watch(kRanks, {.on_change = [this](auto key, auto value) {
                      OnRank(key, value);
                    }}));
  WEFT_RETURN_IF_ERROR(store_->Set(absl::StrCat(kRanks, rank), self_.Encode(),
                                   Lifetime::kConnection));
  if (rank == 0) WEFT_RETURN_IF_ERROR(PublishEpoch(epoch, /*open=*/true));

  std::unique_lock lock(mutex_);
  // Rank 0's rank info is older than its epoch, so it is reported before this
  // rank's unless rank 0 has gone in the meantime.
  const auto missed_rank_zero = [&] {
    return ranks_[rank].info && !ranks_[0].info;
  };
  changed_.wait_until(lock, deadline, [&] {
    return joined_ == self_.world_size || !obstacle_.ok() || missed_rank_zero();
  });
  WEFT_RETURN_IF_ERROR(obstacle_);
  if (missed_rank_zero()) {
    return absl::UnavailableError("rank 0 has died or given up");
  }
  std::vector<int> missing;
  for (int other = 0; other < self_.world_size; ++other) {
    if (!ranks_[other].info) missing.push_back(other);
  }
  if (!missing.empty()) return DidNotArrive(missing);
  WEFT_RETURN_IF_ERROR(CheckClusterLabels());
  started_ = true;
  lock.unlock();
  return rank == 0 ? PublishEpoch(epoch, /*open=*/false) : absl::OkStatus();
}

absl::Status Membership::DidNotArrive(const std::vector<int>& ranks) const {
  return absl::DeadlineExceededError(
      absl::StrCat(ListRanks(ranks), " did not arrive at ", link_.description,
                   " in ", absl::FormatDuration(timeout_),
                   link_.server && !place_.empty() &&
                           IsLoopback(link_.server->endpoint().host)
                       ? "; if they are on other hosts, which cannot reach a "
                         "loopback address, give rank 0 one that they can"
                       : ""));
}

// A rank without a label would be a cluster of its own, which nobody means.
absl::Status Membership::CheckClusterLabels() const {
  std::vector<int> unlabelled;
  const RankInfo* labelled = nullptr;
  for (const Rank& rank : ranks_) {
    if (rank.info->member.cluster.empty()) {
      unlabelled.push_back(rank.info->member.job_rank);
    } else if (labelled == nullptr) {
      labelled = &*rank.info;
    }
  }
  if (unlabelled.empty() || labelled == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("WEFT_CLUSTER is unset on ",
                   unlabelled.size() == 1 ? info(unlabelled[0]).Describe()
                                          : ListRanks(unlabelled),
                   " but is \"", labelled->member.cluster, "\" on ",
                   labelled->Describe(), "; set it on every rank or on none"));
}

void Membership::OnLobby(std::string_view key,
                         std::optional<std::string_view> value) {
  std::lock_guard lock(mutex_);
  if (key == kConflictKey && value) {
    obstacle_.Update(absl::AlreadyExistsError(*value));
  } else if (key == kStatusQueryKey && value) {
    Answer(*value);
  } else if (key == kEpochKey) {
    const auto [epoch, encoded_info] =
        std::pair<std::string_view, std::string_view>(
            absl::StrSplit(value.value_or(""), absl::MaxSplits(' ', 1)));
    open_epoch_ = epoch;
    // A rank that has no place in a running job need not wait for the next.
    const absl::StatusOr<RankInfo> leader = RankInfo::Decode(0, encoded_info);
    if (value && epoch.empty() && leader.ok() &&
        leader->world_size <= self_.member.job_rank) {
      obstacle_.Update(Admit(0, encoded_info));
    }
  }
  changed_.notify_all();
}

void Membership::Answer(std::string_view query) {
  std::optional<std::string> key = AnswerKey(query, self_.member.job_rank);
  if (!key) return;
  RankReport report = {self_.world_size, started_};
  for (Observer* observer : observers_) {
    report.groups.push_back(observer->Report());
  }
  InBackground([this, key = *std::move(key), bytes = report.Encode()] {
    Notify(*job_store_, key, bytes);
  });
}

void Membership::NoteEvicted(int job_rank) {
  InBackground([this, job_rank] {
    Notify(*link_.store, kEvictedKey, absl::StrCat(job_rank));
  });
}

void Membership::NoteLeaving(int job_rank) {
  if (link_.served_by_rank_zero) return;  // No launcher listens there.
  InBackground([this, job_rank] {
    if (!leavers_.insert(job_rank).second) return;
    Notify(*link_.store, kLeavingKey, absl::StrCat(job_rank));
  });
}

void Membership::NoteGoingOn() {
  InBackground([this] {
    if (std::exchange(leavers_, {}).empty()) return;
    Notify(*link_.store, kLeavingKey, "");
  });
}

std::string Membership::Locate(absl::Span<const Member> members,
                               absl::Span<const int> ranks) {
  constexpr size_t kDescribed = 4;
  ranks = ranks.subspan(0, kDescribed);
  std::vector<int> job_ranks;
  for (const int rank : ranks) job_ranks.push_back(members[rank].job_rank);
  // On another thread, since a store that is silent holds up its callers.
  std::packaged_task<absl::StatusOr<std::map<int, Sighting>>()> ask(
      [this, job_ranks] { return QueryStatus(*job_store_, job_ranks); });
  auto answer = ask.get_future();
  const Deadline deadline = DeadlineAfter(kAnswerTime + absl::Seconds(1));
  if (!status_queries_.Post(std::move(ask)).ok() ||
      answer.wait_until(deadline) != std::future_status::ready) {
    NoteFailure();
    return absl::StrCat(link_.description, " does not respond");
  }
  const auto seen = answer.get();
  if (!seen.ok()) return std::string(seen.status().message());

  std::vector<std::string> findings;
  for (const int rank : ranks) {
    const auto found = seen->find(members[rank].job_rank);
    findings.push_back(absl::StrCat(Describe(members, rank), " ",
                                    found == seen->end() ? "has gone"
                                    : found->second.report.ok()
                                        ? found->second.report->Whereabouts()
                                        : std::string(kSilent)));
  }
  return absl::StrJoin(findings, "; ");
}

void Membership::OnRank(std::string_view key,
                        std::optional<std::string_view> value) {
  int rank = 0;
  if (!absl::SimpleAtoi(key.substr(kRanks.size()), &rank) || rank < 0) return;
  std::lock_guard lock(mutex_);
  if (!value) {
    NoteGone(rank, absl::UnavailableError("has died"));
  } else if (absl::ConsumePrefix(&*value, kLeft)) {
    NoteGone(rank,
             absl::FailedPreconditionError(absl::StrCat(
                 "has left the job", value->empty() ? "" : ": ", *value)));
  } else {
    obstacle_.Update(Admit(rank, *value));
  }
  changed_.notify_all();
}

absl::Status Membership::Admit(int rank, std::string_view encoded_info) {
  WEFT_ASSIGN_OR_RETURN(RankInfo info, RankInfo::Decode(rank, encoded_info));
  if (info.world_size != self_.world_size || rank >= self_.world_size) {
    return absl::InvalidArgumentError(
        absl::StrCat(info.Describe(), " has world size ", info.world_size, ", ",
                     self_.Describe(), " has ", self_.world_size));
  }
  if (info.uses_relay != self_.uses_relay) {
    return absl::InvalidArgumentError(
        absl::StrCat("WEFT_RELAY is set on only one of ", info.Describe(),
                     " and ", self_.Describe()));
  }
  if (!ranks_[rank].info) {
    ranks_[rank].info = std::move(info);
    ++joined_;
  }
  return absl::OkStatus();
}

void Membership::NoteGone(int rank, const absl::Status& fate) {
  if (rank >= self_.world_size || std::exchange(ranks_[rank].gone, true))
    return;
  fates_.emplace(rank, fate);
  const std::optional<RankInfo>& info = ranks_[rank].info;
  obstacle_.Update(
      {fate.code(),
       absl::StrCat(info ? info->Describe() : absl::StrCat("rank ", rank), " ",
                    fate.message())});
  for (Observer* observer : observers_) observer->OnRankGone(rank, fate);
}

void Membership::OnLost(const absl::Status& why) {
  std::lock_guard lock(mutex_);
  std::string cause = absl::StrCat("lost ", link_.description);
  if (link_.served_by_rank_zero && self_.member.job_rank != 0) {
    const std::optional<RankInfo>& server = ranks_[0].info;
    cause = absl::StrCat(server ? server->Describe() : "rank 0",
                         ranks_[0].gone ? " has left" : " has died",
                         ", and with it ", link_.description);
  }
  // The client's own sentence names the store too, and then gives the reason.
  const size_t reason = why.message().find(" (");
  store_lost_ = absl::UnavailableError(
      reason == std::string_view::npos
          ? absl::StrCat(cause, " (", why.message(), ")")
          : absl::StrCat(cause, why.message().substr(reason)));
  obstacle_.Update(store_lost_);
  for (Observer* observer : observers_) observer->OnStoreLost(store_lost_);
  changed_.notify_all();
}

absl::Status Membership::ExplainLoss(const absl::Status& error) {
  if (!absl::IsUnavailable(error) ||
      !absl::StartsWith(error.message(), "lost the store")) {
    return error;
  }
  std::unique_lock lock(mutex_);
  // With no watch there is nobody to tell.
  if (lobby_ == nullptr) return error;
  changed_.wait_until(lock, DeadlineAfter(kNewsDelay),
                      [&] { return !store_lost_.ok(); });
  return store_lost_.ok() ? error : store_lost_;
}

void Membership::Observe(Observer* observer) {
  std::lock_guard lock(mutex_);
  observers_.push_back(observer);
  for (const auto& [rank, fate] : fates_) observer->OnRankGone(rank, fate);
  if (!store_lost_.ok()) observer->OnStoreLost(store_lost_);
}

void Membership::Unobserve(Observer* observer) {
  std::lock_guard lock(mutex_);
  std::erase(observers_, observer);
}

void Membership::InBackground(absl::AnyInvocable<void()> task) {
  // Only a rank that has failed to join has no thread.
  background_.Post(std::move(task)).IgnoreError();
}

void Membership::PostGoodbye() {
  InBackground([this, reason = started_ ? absl::OkStatus() : obstacle_] {
    const int rank = self_.member.job_rank;
    // The next run may reach the store before this connection's end does. A
    // store that goes with this rank keeps the epoch, so latecomers learn why.
    if (claimed_ && rank == 0 && link_.server == nullptr) {
      job_store_->Delete(kEpochKey).IgnoreError();
    }
    if (claimed_) job_store_->Delete(ClaimKey(rank)).IgnoreError();
    if (store_) {
      store_
          ->Set(absl::StrCat(kRanks, rank),
                absl::StrCat(kLeft, reason.message()), Lifetime::kConnection)
          .IgnoreError();
    }
    std::lock_guard lock(mutex_);
    said_goodbye_ = true;
    changed_.notify_all();
  });
}

bool Membership::MayDisconnect() const {
  return said_goodbye_ && (link_.server == nullptr || !store_lost_.ok() ||
                           std::ssize(fates_) == self_.world_size);
}

void Membership::Leave(Membership* leaver) {
  std::unique_ptr<Membership> self(leaver);
  std::unique_lock lock(self->mutex_);
  // Cutting a healthy job's goodbye short would look like a death.
  const Deadline deadline = DeadlineAfter(
      self->started_ && !self->failed_ ? self->timeout_ : kLastWords);
  self->PostGoodbye();
  self->changed_.wait_until(lock,
                            std::min(deadline, DeadlineAfter(kGoodbyeTime)),
                            [&] { return self->said_goodbye_; });
  // A rank that could not join stays, or its exit would hide the reason.
  const bool in_background = self->started_ && !self->MayDisconnect();
  lock.unlock();

  std::string place = self->place_;
  auto finish = [self = std::move(self), deadline] {
    std::unique_lock waiting(self->mutex_);
    self->changed_.wait_until(waiting, deadline,
                              [&] { return self->MayDisconnect(); });
  };
  if (in_background) {
    StartDeparture(std::move(place), std::move(finish));
  } else {
    finish();
  }
}

Membership::~Membership() {
  lobby_.reset();
  subscription_.reset();
  link_.close();
}

}  // namespace weft
