#include "weft/job/membership/membership.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/job/membership/departures.h"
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
constexpr std::string_view kRoster = "roster";
constexpr std::string_view kLeft = "left";

std::vector<int> RanksUpTo(int size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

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
      infos_(options.world_size),
      launcher_(link_.served_by_rank_zero ? nullptr : link_.store.get(),
                background_) {}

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
        status = options.rank == 0 ? membership->Lead(deadline)
                                   : membership->Follow(deadline);
      }
      if (status.ok()) return membership;
      status = membership->ExplainLoss(status);
      membership->join_error_ = status;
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
  WEFT_RETURN_IF_ERROR(meeting_.Watch(
      "lobby/",
      [this](auto key, int, auto value) { return OnLobby(key, value); },
      [this](const absl::Status& why) { OnLost(why); }));
  watching_ = true;
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> twin,
                        meeting_.Claim(kClaim, rank_, self_.Describe()));
  claimed_ = !twin;
  if (claimed_) return absl::OkStatus();
  const std::string text = absl::StrCat(
      "two processes have one rank: ", *twin, " and ", self_.Describe(),
      "; if they belong to two jobs, give each its own WEFT_JOB");
  Notify(*job_store_, kConflictKey, text);
  return absl::AlreadyExistsError(text);
}

absl::Status Membership::Register(std::string_view epoch) {
  store_ = std::make_shared<PrefixStore>(job_store_, absl::StrCat(epoch, "/"));
  ranks_step_ = absl::StrCat(epoch, "/ranks");
  news_ = absl::StrCat(epoch, "/news/");
  WEFT_RETURN_IF_ERROR(meeting_.Watch(
      news_,
      [this](std::string_view step, int rank, auto reason) {
        return step.ends_with(kLeft) && rank >= 0 ? OnLeft(rank, *reason)
                                                  : absl::OkStatus();
      },
      {}, Reports::kSets));
  WEFT_RETURN_IF_ERROR(meeting_.Watch(
      ranks_step_,
      [this](auto step, int rank, auto record) {
        return step == ranks_step_ && rank >= 0 ? OnRank(rank, record)
                                                : absl::OkStatus();
      },
      {}, rank_ == 0 ? Reports::kAll : Reports::kDeletions));
  return meeting_.Post(ranks_step_, rank_, self_.Encode());
}

absl::Status Membership::Lead(Deadline deadline) {
  WEFT_ASSIGN_OR_RETURN(const std::string epoch, NewToken());
  WEFT_RETURN_IF_ERROR(Register(epoch));
  WEFT_RETURN_IF_ERROR(PublishEpoch(epoch));
  absl::Status verdict =
      RequireAll(
          meeting_.Gather(ranks_step_, RanksUpTo(self_.world_size), deadline))
          .status();
  if (!verdict.ok()) {
    // The store's silence may be the reason.
    InBackground([this, verdict] {
      meeting_.Post(absl::StrCat(news_, kRoster), 0, WireEncode(verdict, ""))
          .IgnoreError();
    });
    return verdict;
  }
  WEFT_RETURN_IF_ERROR(
      meeting_.Post(absl::StrCat(news_, kRoster), 0,
                    WireEncode(verdict, EncodeRoster(infos_))));
  WEFT_RETURN_IF_ERROR(CheckClusterLabels(infos_));
  started_ = true;
  return PublishEpoch("");
}

absl::Status Membership::Follow(Deadline deadline) {
  WEFT_ASSIGN_OR_RETURN(const auto open,
                        RequireAll(meeting_.Gather(kEpochKey, {0}, deadline)));
  WireReader lobby(open[0]);
  WEFT_RETURN_IF_ERROR(Register(lobby.Until(' ')));
  // Only now, so that rank 0 hears of what is wrong too.
  WEFT_ASSIGN_OR_RETURN(const RankInfo zero, RankInfo::Decode(0, lobby.Rest()));
  WEFT_RETURN_IF_ERROR(CheckSameJob(self_, zero));

  meeting_.Note(ranks_step_, rank_, "");
  WEFT_ASSIGN_OR_RETURN(const auto answer,
                        RequireAll(meeting_.AwaitLeader(
                            absl::StrCat(news_, kRoster), 0, ranks_step_,
                            RanksUpTo(self_.world_size), deadline)));
  absl::Status verdict;
  std::string_view roster;
  const bool whole = WireDecode(answer[0], verdict, roster);
  if (whole) WEFT_RETURN_IF_ERROR(verdict);
  WEFT_ASSIGN_OR_RETURN(std::vector<RankInfo> infos, DecodeRoster(roster));
  if (std::ssize(infos) != self_.world_size) {
    return absl::DataLossError("rank 0 sent a malformed list of ranks");
  }
  WEFT_RETURN_IF_ERROR(CheckClusterLabels(infos));
  const MutexLock lock(mutex_);
  infos_ = std::move(infos);
  started_ = true;
  return absl::OkStatus();
}

// An empty epoch says that no more ranks may join.
absl::Status Membership::PublishEpoch(std::string_view epoch) {
  return job_store_->Set(kEpochKey, absl::StrCat(epoch, " ", self_.Encode()),
                         Lifetime::kConnection);
}

absl::StatusOr<std::vector<std::string>> Membership::RequireAll(
    absl::StatusOr<Meeting::Result> result) const {
  WEFT_ASSIGN_OR_RETURN(Meeting::Result all, std::move(result));
  if (all.missing.empty()) return std::move(all.records);
  return absl::DeadlineExceededError(
      absl::StrCat(ListRanks(all.missing), " did not arrive at ",
                   link_.description, " in ", absl::FormatDuration(timeout_),
                   link_.server && !place_.empty() &&
                           IsLoopback(link_.server->endpoint().host)
                       ? "; if they are on other hosts, which cannot reach a "
                         "loopback address, give rank 0 one that they can"
                       : ""));
}

absl::Status Membership::OnLobby(std::string_view key,
                                 std::optional<std::string_view> value) {
  if (value && key == kConflictKey) return absl::AlreadyExistsError(*value);
  if (value && key == kStatusQueryKey) Answer(*value);
  if (key != kEpochKey || rank_ == 0) return absl::OkStatus();
  const MutexLock lock(mutex_);
  if (!value) {
    return saw_epoch_ ? absl::UnavailableError(
                            absl::StrCat(NameOf(0), " has died or given up"))
                      : absl::OkStatus();
  }
  WireReader in(*value);
  const bool is_open = !in.Until(' ').empty();
  const absl::StatusOr<RankInfo> zero = RankInfo::Decode(0, in.Rest());
  if (!is_open) {
    // A rank that has no place in a running job need not wait for the next.
    return zero.ok() && zero->world_size <= rank_ ? CheckSameJob(self_, *zero)
                                                  : absl::OkStatus();
  }
  if (!std::exchange(saw_epoch_, true) && zero.ok()) infos_[0] = *zero;
  meeting_.Note(kEpochKey, 0, *value);
  return absl::OkStatus();
}

void Membership::Answer(std::string_view query) {
  std::optional<std::string> key = AnswerKey(query, rank_);
  if (!key) return;
  RankReport report = {self_.world_size, started_};
  const MutexLock lock(mutex_);
  for (Observer* observer : observers_) {
    report.groups.push_back(observer->Report());
  }
  InBackground([this, key = *std::move(key), bytes = report.Encode()] {
    Notify(*job_store_, key, bytes);
  });
}

std::string Membership::Locate(absl::Span<const Member> members,
                               absl::Span<const int> ranks) {
  constexpr size_t kDescribed = 4;
  ranks = ranks.subspan(0, kDescribed);
  std::vector<int> job_ranks;
  for (const int rank : ranks) job_ranks.push_back(members[rank].job_rank);
  const auto query = std::make_shared<StatusQuery>(*job_store_, job_ranks);
  InBackground([query] { query->Send(); });
  const auto seen = query->Await();
  if (absl::IsDeadlineExceeded(seen.status())) {
    NoteFailure();
    return absl::StrCat(link_.description, " does not respond");
  }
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

absl::Status Membership::OnRank(int rank,
                                std::optional<std::string_view> record) {
  const MutexLock lock(mutex_);
  if (!record) return NoteGone(rank, absl::UnavailableError("has died"));
  WEFT_ASSIGN_OR_RETURN(RankInfo info, RankInfo::Decode(rank, *record));
  WEFT_RETURN_IF_ERROR(CheckSameJob(self_, info));
  if (infos_[rank].world_size == 0) infos_[rank] = std::move(info);
  return absl::OkStatus();
}

absl::Status Membership::OnLeft(int rank, std::string_view reason) {
  const MutexLock lock(mutex_);
  return NoteGone(rank,
                  absl::FailedPreconditionError(absl::StrCat(
                      "has left the job", reason.empty() ? "" : ": ", reason)));
}

absl::Status Membership::NoteGone(int rank, const absl::Status& fate) {
  if (rank >= self_.world_size || !fates_.emplace(rank, fate).second) {
    return absl::OkStatus();
  }
  for (Observer* observer : observers_) observer->OnRankGone(rank, fate);
  if (std::ssize(fates_) == self_.world_size) changed_.NotifyAll();
  // While they join, the others hear of it from rank 0, which knows who it was.
  if (rank_ != 0 && rank != 0) return absl::OkStatus();
  return {fate.code(), absl::StrCat(NameOf(rank), " ", fate.message())};
}

std::string Membership::NameOf(int rank) const {
  return infos_[rank].world_size > 0 ? infos_[rank].Describe()
                                     : absl::StrCat("rank ", rank);
}

void Membership::OnLost(const absl::Status& why) {
  const MutexLock lock(mutex_);
  std::string cause = absl::StrCat("lost ", link_.description);
  if (link_.served_by_rank_zero && rank_ != 0) {
    cause =
        absl::StrCat(NameOf(0), fates_.contains(0) ? " has left" : " has died",
                     ", and with it ", link_.description);
  }
  // The client's own sentence names the store too, and then gives the reason.
  const size_t reason = why.message().find(" (");
  store_lost_ = absl::UnavailableError(
      reason == std::string_view::npos
          ? absl::StrCat(cause, " (", why.message(), ")")
          : absl::StrCat(cause, why.message().substr(reason)));
  meeting_.Abort(store_lost_);
  for (Observer* observer : observers_) observer->OnStoreLost(store_lost_);
  changed_.NotifyAll();
}

absl::Status Membership::ExplainLoss(const absl::Status& error) {
  if (!watching_ || !absl::IsUnavailable(error) ||
      !absl::StartsWith(error.message(), "lost the store")) {
    return error;
  }
  const Deadline deadline = DeadlineAfter(kNewsDelay);
  const MutexLock lock(mutex_);
  while (store_lost_.ok() && changed_.WaitUntil(mutex_, deadline)) {
  }
  return store_lost_.ok() ? error : store_lost_;
}

void Membership::Observe(Observer* observer) {
  const MutexLock lock(mutex_);
  observers_.push_back(observer);
  for (const auto& [rank, fate] : fates_) observer->OnRankGone(rank, fate);
  if (!store_lost_.ok()) observer->OnStoreLost(store_lost_);
}

void Membership::Unobserve(Observer* observer) {
  const MutexLock lock(mutex_);
  std::erase(observers_, observer);
}

void Membership::InBackground(absl::AnyInvocable<void()> task) {
  // Only a rank that has failed to join has no thread.
  background_.Post(std::move(task)).IgnoreError();
}

void Membership::SayGoodbye(std::string_view reason) {
  // The next run may reach the store before this connection's end does. A store
  // that goes with this rank keeps the epoch, so latecomers learn why.
  if (claimed_ && rank_ == 0 && link_.server == nullptr) {
    job_store_->Delete(kEpochKey).IgnoreError();
  }
  if (claimed_) job_store_->Delete(Meeting::Key(kClaim, rank_)).IgnoreError();
  if (store_) {
    meeting_.Post(absl::StrCat(news_, kLeft), rank_, reason).IgnoreError();
  }
  const MutexLock lock(mutex_);
  said_goodbye_ = true;
  changed_.NotifyAll();
}

bool Membership::MayDisconnect() const {
  return said_goodbye_ && (link_.server == nullptr || !store_lost_.ok() ||
                           std::ssize(fates_) == self_.world_size);
}

void Membership::Leave(Membership* leaver) {
  // Cutting a healthy job's goodbye short would look like a death.
  const Deadline deadline = DeadlineAfter(
      leaver->started_ && !leaver->failed_ ? leaver->timeout_ : kLastWords);
  leaver->InBackground([leaver] {
    leaver->SayGoodbye(leaver->started_ ? "" : leaver->join_error_.message());
  });
  const Deadline soon = std::min(deadline, DeadlineAfter(kGoodbyeTime));
  MutexLock lock(leaver->mutex_);
  while (!leaver->said_goodbye_ &&
         leaver->changed_.WaitUntil(leaver->mutex_, soon)) {
  }
  // A rank that could not join stays, or its exit would hide the reason.
  const bool in_background = leaver->started_ && !leaver->MayDisconnect();
  lock.Unlock();

  std::string place = leaver->place_;
  auto finish = [owner = std::unique_ptr<Membership>(leaver), deadline] {
    Membership& self = *owner;
    const MutexLock waiting(self.mutex_);
    while (!self.MayDisconnect() &&
           self.changed_.WaitUntil(self.mutex_, deadline)) {
    }
  };
  if (in_background) {
    StartDeparture(std::move(place), std::move(finish));
  } else {
    finish();
  }
}

Membership::~Membership() {
  meeting_.Unwatch();
  link_.close();
}

}  // namespace weft
