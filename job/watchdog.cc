#include "weft/job/watchdog.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// How long leaving waits on a job that has failed or a store that is silent.
constexpr absl::Duration kLastWords = absl::Seconds(2);

constexpr std::string_view kLeft = "left\t";

std::string JobPrefix(std::string_view name) {
  return absl::StrCat("job:", absl::WebSafeBase64Escape(name), "/");
}

}  // namespace

void Notify(Store& store, std::string_view key, std::string_view value) {
  // Whoever waits for the notice learns of a lost store by itself.
  store.Set(key, value, Lifetime::kConnection).IgnoreError();
  store.Delete(key).IgnoreError();
}

Watchdog::Watchdog(const JobOptions& options, StoreLink link)
    : self_(Profile::From(options)),
      timeout_(options.timeout),
      link_(std::move(link)),
      job_store_(
          std::make_shared<PrefixStore>(link_.store, JobPrefix(options.name))),
      ranks_(options.world_size) {}

absl::StatusOr<std::shared_ptr<Watchdog>> Watchdog::Join(
    const JobOptions& options) {
  const Deadline deadline = DeadlineAfter(options.timeout);
  bool retrying = false;
  while (true) {
    absl::StatusOr<StoreLink> link = OpenStoreLink(options);
    absl::Status status = link.status();
    if (status.ok()) {
      const std::shared_ptr<Watchdog> watchdog(
          new Watchdog(options, *std::move(link)));
      status = watchdog->Enter();
      if (status.ok()) status = watchdog->AwaitOthers(deadline);
      if (status.ok()) return watchdog;
      std::lock_guard lock(watchdog->mutex_);
      watchdog->obstacle_ = status;
    }
    // This rank has come back before rank 0 has taken the last job's store down.
    retrying = absl::IsAborted(status) || (retrying && absl::IsUnavailable(status));
    if (!retrying || TimeUntil(deadline) == absl::ZeroDuration()) return status;
    absl::SleepFor(absl::Milliseconds(10));
  }
}

absl::Status Watchdog::Enter() {
  const int rank = self_.member.job_rank;
  WEFT_ASSIGN_OR_RETURN(
      conflicts_,
      job_store_->Watch("conflict", {.on_change = [this](auto, auto text) {
                          if (!text) return;
                          std::lock_guard lock(mutex_);
                          obstacle_.Update(absl::AlreadyExistsError(*text));
                          changed_.notify_all();
                        }}));
  WEFT_ASSIGN_OR_RETURN(
      const Store::Exchange claim,
      job_store_->CompareAndSet(absl::StrCat("claim/", rank), std::nullopt,
                                self_.Describe(), Lifetime::kConnection));
  if (!claim.swapped) {
    const std::string text = absl::StrCat(
        "two processes have one rank: ", claim.value.value_or(""), " and ",
        self_.Describe(), "; if they belong to two jobs, give each its own WEFT_JOB");
    Notify(*job_store_, "conflict", text);
    return absl::AlreadyExistsError(text);
  }
  claimed_ = true;

  WEFT_ASSIGN_OR_RETURN(const int64_t turn, job_store_->Add(absl::StrCat("joins/", rank), 1));
  if (turn > 1 && link_.served_by_rank_zero) {
    return absl::AbortedError(absl::StrCat(
        link_.description, " belongs to a job that this rank has already left"));
  }
  store_ = std::make_shared<PrefixStore>(job_store_, absl::StrCat(turn, "/"));
  WEFT_ASSIGN_OR_RETURN(
      subscription_,
      store_->Watch("ranks/",
                    {[this](auto key, auto value) { OnChange(key, value); },
                     [this](const absl::Status& why) { OnLost(why); }}));
  WEFT_RETURN_IF_ERROR(store_->Set(absl::StrCat("ranks/alive/", rank), "",
                                   Lifetime::kConnection));
  return store_->Set(absl::StrCat("ranks/card/", rank), self_.Encode());
}

absl::Status Watchdog::AwaitOthers(Deadline deadline) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, deadline, [&] {
    return joined_ == self_.world_size || !obstacle_.ok();
  });
  WEFT_RETURN_IF_ERROR(obstacle_);
  started_ = joined_ == self_.world_size;
  if (started_) return absl::OkStatus();
  std::vector<int> missing;
  for (int rank = 0; rank < self_.world_size; ++rank) {
    if (!ranks_[rank].profile) missing.push_back(rank);
  }
  return absl::DeadlineExceededError(
      absl::StrCat(ListRanks(missing), " did not arrive at ", link_.description,
                   " in ", absl::FormatDuration(timeout_)));
}

void Watchdog::OnChange(std::string_view key,
                        std::optional<std::string_view> value) {
  const bool is_card = absl::ConsumePrefix(&key, "ranks/card/");
  if (!is_card) absl::ConsumePrefix(&key, "ranks/alive/");
  int rank = 0;
  if (!absl::SimpleAtoi(key, &rank) || rank < 0) return;

  std::lock_guard lock(mutex_);
  if (is_card && value && absl::ConsumePrefix(&*value, kLeft)) {
    NoteGone(rank, absl::FailedPreconditionError(absl::StrCat(
                       "has left the job", value->empty() ? "" : ": ", *value)));
  } else if (is_card && value) {
    obstacle_.Update(Admit(rank, *value));
  }
  if (rank < self_.world_size) {
    // The keys that exist are reported in order, so "alive" comes before "card".
    if (!is_card) ranks_[rank].alive = value.has_value();
    if (!ranks_[rank].alive) NoteGone(rank, absl::UnavailableError("has died"));
  }
  changed_.notify_all();
}

absl::Status Watchdog::Admit(int rank, std::string_view card) {
  WEFT_ASSIGN_OR_RETURN(Profile profile, Profile::Decode(rank, card));
  if (profile.world_size != self_.world_size || rank >= self_.world_size) {
    return absl::InvalidArgumentError(absl::StrCat(
        profile.Describe(), " has world size ", profile.world_size, ", ",
        self_.Describe(), " has ", self_.world_size));
  }
  if (profile.uses_relay != self_.uses_relay) {
    return absl::InvalidArgumentError(absl::StrCat(
        "WEFT_RELAY is set on only one of ", profile.Describe(), " and ",
        self_.Describe()));
  }
  if (!ranks_[rank].profile) {
    ranks_[rank].profile = std::move(profile);
    ++joined_;
  }
  return absl::OkStatus();
}

void Watchdog::NoteGone(int rank, const absl::Status& fate) {
  if (rank >= self_.world_size || std::exchange(ranks_[rank].gone, true)) return;
  fates_.emplace(rank, fate);
  const std::optional<Profile>& profile = ranks_[rank].profile;
  obstacle_.Update({fate.code(),
                    absl::StrCat(profile ? profile->Describe()
                                         : absl::StrCat("rank ", rank),
                                 " ", fate.message())});
  for (Observer* observer : observers_) observer->OnRankGone(rank, fate);
}

void Watchdog::OnLost(const absl::Status& why) {
  std::lock_guard lock(mutex_);
  std::string cause = absl::StrCat("lost ", link_.description);
  if (link_.served_by_rank_zero && self_.member.job_rank != 0) {
    const std::optional<Profile>& server = ranks_[0].profile;
    cause = absl::StrCat(server ? server->Describe() : "rank 0",
                         ranks_[0].gone ? " has left" : " has died",
                         ", and with it ", link_.description);
  }
  store_lost_ =
      absl::UnavailableError(absl::StrCat(cause, " (", why.message(), ")"));
  obstacle_.Update(store_lost_);
  for (Observer* observer : observers_) observer->OnStoreLost(store_lost_);
  changed_.notify_all();
}

void Watchdog::Observe(Observer* observer) {
  std::lock_guard lock(mutex_);
  observers_.insert(observer);
  for (const auto& [rank, fate] : fates_) observer->OnRankGone(rank, fate);
  if (!store_lost_.ok()) observer->OnStoreLost(store_lost_);
}

void Watchdog::Unobserve(Observer* observer) {
  std::lock_guard lock(mutex_);
  observers_.erase(observer);
}

void Watchdog::InBackground(absl::AnyInvocable<void()> task) {
  // If the thread cannot start, peers learn of this rank's end from its exit.
  background_.Post(std::move(task)).IgnoreError();
}

Watchdog::~Watchdog() {
  std::unique_lock lock(mutex_);
  const bool healthy = started_ && !failed_;
  InBackground([this, reason = started_ ? absl::OkStatus() : obstacle_] {
    const int rank = self_.member.job_rank;
    if (claimed_) job_store_->Delete(absl::StrCat("claim/", rank)).IgnoreError();
    if (store_) {
      store_
          ->Set(absl::StrCat("ranks/card/", rank),
                absl::StrCat(kLeft, reason.message()))
          .IgnoreError();
    }
    std::lock_guard lock(mutex_);
    said_goodbye_ = true;
    changed_.notify_all();
  });

  // Cutting a healthy job's goodbye short would look like a death.
  changed_.wait_until(
      lock, DeadlineAfter(healthy ? timeout_ : kLastWords), [&] {
        return said_goodbye_ && (link_.server == nullptr || !store_lost_.ok() ||
                                 std::ssize(fates_) == self_.world_size);
      });
  lock.unlock();
  conflicts_.reset();
  subscription_.reset();
  link_.close();
}

}  // namespace weft
