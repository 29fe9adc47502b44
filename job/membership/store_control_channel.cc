#include "weft/job/membership/store_control_channel.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/job/membership/survivor_consensus.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// Even if the progress query was called long ago: this process may have been
// stopped since, with the answers waiting for it.
constexpr absl::Duration kLeastWait = absl::Milliseconds(100);

// A notice's key is "<kind>/<sender's rank>". Its value is:
constexpr std::string_view kFailure = "failure";    // code, message
constexpr std::string_view kFarewell = "farewell";  // calls, (rank, letters)...
constexpr std::string_view kQuit = "quit";  // nothing; it leaves a failed group
constexpr std::string_view kQuery = "query";  // its number
constexpr std::string_view kHere = "here";    // started, finished, collective
constexpr std::string_view kCome = "come";    // round, ready
constexpr std::string_view kClose = "close";  // round, drop_absent

// Reads up to the first word that is not a number.
std::vector<int64_t> Numbers(std::string_view text) {
  std::vector<int64_t> numbers;
  for (const std::string_view word : absl::StrSplit(text, ' ')) {
    int64_t number = 0;
    if (!absl::SimpleAtoi(word, &number)) break;
    numbers.push_back(number);
  }
  return numbers;
}

class StoreControlChannel final : public ControlChannel,
                                  private Membership::Observer {
 public:
  StoreControlChannel(std::shared_ptr<Membership> membership,
                      GroupIdentity group)
      : membership_(std::move(membership)),
        group_(std::move(group)),
        store_(std::make_shared<PrefixStore>(
            membership_->store(),
            absl::StrCat("groups/", group_.id, "/notices/"))),
        answers_(members_.size()),
        consensus_(static_cast<int>(members_.size())) {}

  ~StoreControlChannel() override {
    subscription_.reset();
    membership_->Unobserve(this);
    // So that Shrink does not wait for this rank.
    if (!said_farewell_) Post(kQuit, "");
  }

  absl::Status Start() {
    membership_->NoteGoingOn();
    membership_->Observe(this);
    WEFT_ASSIGN_OR_RETURN(
        subscription_,
        store_->Watch("", {.on_change = [this](auto key, auto value) {
                        if (value) OnNotice(key, *value);
                      }}));
    return absl::OkStatus();
  }

  void Attach(Client* client) override {
    std::lock_guard lock(mutex_);
    client_ = client;
    if (client == nullptr) return;
    if (!failure_.ok()) client->OnFailure(failure_);
    for (const auto& [rank, farewell] : farewells_) {
      client->OnFarewell(rank, farewell.collectives, farewell.letters);
    }
  }

  void ReportFailure(const absl::Status& cause,
                     std::optional<int> leaver) override {
    if (group_.is_main) membership_->NoteFailure();
    if (leaver) NoteLeaving(*leaver);
    Post(kFailure, absl::StrCat(cause.raw_code(), " ", cause.message()));
  }

  void SayFarewell(int64_t collectives,
                   absl::Span<const int64_t> letters) override {
    std::string text = absl::StrCat(collectives);
    for (size_t rank = 0; rank < letters.size(); ++rank) {
      if (letters[rank] > 0)
        absl::StrAppend(&text, " ", rank, " ", letters[rank]);
    }
    said_farewell_ = true;
    // Other groups come and go, so leaving one counts only once a call misses
    // this rank.
    if (group_.is_main) NoteLeaving(rank_);
    Post(kFarewell, std::move(text));
  }

  void QueryProgress(Deadline since) override {
    std::lock_guard lock(mutex_);
    if (last_query_ < since) {
      // Members that ask at once use one number, and are answered once.
      Post(kQuery, absl::StrCat(queries_ + 1));
      last_query_ = Deadline::clock::now();
    }
    if (asked_ < since) asked_ = last_query_;
  }

  std::optional<absl::StatusOr<Answers>> PollProgress(Deadline since) override {
    QueryProgress(since);
    std::lock_guard lock(mutex_);
    const auto answered = [&](const Answer& answer) {
      return answer.time >= since || answer.progress.has_left;
    };
    if (earliest_end_ < since) earliest_end_ = DeadlineAfter(kLeastWait);
    if (failure_.ok() && !std::ranges::all_of(answers_, answered)) {
      if (!HasPassed(std::max(asked_ + absl::ToChronoNanoseconds(kAnswerTime),
                              earliest_end_))) {
        return std::nullopt;
      }
      if (!answered(answers_[rank_])) return StoreIsSilent();
    }
    Answers answers(answers_.size());
    for (size_t rank = 0; rank < answers.size(); ++rank) {
      if (answered(answers_[rank])) answers[rank] = answers_[rank].progress;
    }
    return answers;
  }

  absl::StatusOr<Survivors> AgreeOnSurvivors(bool ready, absl::Duration timeout,
                                             bool drop_absent) override {
    std::unique_lock lock(mutex_);
    agreeing_since_ = absl::Now();
    const absl::Cleanup done = [this] { agreeing_since_.reset(); };
    // A round that ended without this rank is over for it too.
    const size_t round = consensus_.verdicts().size();
    const auto await = [&](std::string_view kind, bool flag,
                           absl::Duration wait_timeout) {
      const auto over = [&] {
        return consensus_.verdicts().size() > round ||
               consensus_.is_gone(rank_) || !store_lost_.ok();
      };
      if (!over()) Post(kind, absl::StrCat(round, " ", flag ? 1 : 0));
      return changed_.wait_until(lock, DeadlineAfter(wait_timeout), over);
    };
    if (!await(kCome, ready, timeout) &&
        !await(kClose, drop_absent, kAnswerTime)) {
      return StoreIsSilent();
    }
    if (consensus_.is_gone(rank_)) {
      return absl::AbortedError(
          "this rank came too late, and the others have gone on without it");
    }
    if (consensus_.verdicts().size() == round) {
      return absl::FailedPreconditionError(absl::StrCat(
          store_lost_.message(),
          "; the survivors cannot agree without it. Start the job with "
          "weft_run, or through a relay, whose store outlives every rank"));
    }
    const SurvivorConsensus::Verdict& verdict = consensus_.verdicts()[round];
    if (!verdict.present.empty() && verdict.present[0] == rank_) {
      for (const int rank : verdict.absent) {
        membership_->NoteEvicted(members_[rank].job_rank);
      }
    }
    if (const size_t absent = verdict.absent.size();
        absent > 0 && !verdict.dropped) {
      return absl::DeadlineExceededError(absl::StrCat(
          Describe(members_, verdict.absent[0]),
          absent > 1 ? absl::StrCat(" and ", absent - 1, " more") : "",
          " neither died nor called Shrink in ",
          absl::FormatDuration(timeout)));
    }
    return Survivors{verdict.present, verdict.all_ready, verdict.dropped};
  }

 private:
  struct Farewell {
    int64_t collectives = 0;
    int64_t letters = 0;
  };

  struct Answer {
    Progress progress;
    Deadline time = Deadline::min();
  };

  // Before the peers hear of it, and so before any of them can react.
  void NoteLeaving(int rank) {
    membership_->NoteLeaving(members_[rank].job_rank);
  }

  void Post(std::string_view kind, std::string value) {
    membership_->InBackground(
        [store = store_, key = absl::StrCat(kind, "/", rank_),
         value = std::move(value)] { Notify(*store, key, value); });
  }

  void OnNotice(std::string_view key, std::string_view value) {
    const auto [kind, sender] =
        std::pair<std::string_view, std::string_view>(absl::StrSplit(key, '/'));
    int rank = 0;
    if (!absl::SimpleAtoi(sender, &rank) || rank < 0 ||
        rank >= std::ssize(members_)) {
      return;
    }
    const std::vector<int64_t> numbers = Numbers(value);

    std::lock_guard lock(mutex_);
    if (kind == kQuery && numbers.size() == 1 && numbers[0] == queries_ + 1) {
      ++queries_;
      last_query_ = Deadline::clock::now();
      const Progress progress = client_ ? client_->progress() : Progress();
      Post(kHere, absl::StrCat(progress.started, " ", progress.finished, " ",
                               static_cast<int>(progress.last_finished)));
    } else if (kind == kHere && numbers.size() == 3) {
      answers_[rank] = {
          {numbers[0], numbers[1], static_cast<Collective>(numbers[2])},
          Deadline::clock::now()};
    } else if (kind == kCome && numbers.size() == 2) {
      consensus_.OnCome(numbers[0], rank, numbers[1] != 0);
    } else if (kind == kClose && numbers.size() == 2) {
      consensus_.OnClose(numbers[0], rank, numbers[1] != 0);
    } else if (kind == kQuit) {
      consensus_.OnGone(rank);
    } else if (kind == kFailure && !numbers.empty()) {
      Fail({static_cast<absl::StatusCode>(numbers[0]),
            value.substr(value.find(' ') + 1)});
    } else if (kind == kFarewell && numbers.size() % 2 == 1) {
      Farewell& farewell = farewells_[rank];
      farewell.collectives = numbers[0];
      for (size_t i = 1; i < numbers.size(); i += 2) {
        if (numbers[i] == rank_) farewell.letters = numbers[i + 1];
      }
      answers_[rank].progress.has_left = true;
      consensus_.OnGone(rank);
      if (client_ != nullptr) {
        client_->OnFarewell(rank, farewell.collectives, farewell.letters);
      }
    }
    changed_.notify_all();
  }

  void OnRankGone(int job_rank, const absl::Status& fate) override {
    std::lock_guard lock(mutex_);
    for (int rank = 0; rank < std::ssize(members_); ++rank) {
      if (members_[rank].job_rank != job_rank || farewells_.contains(rank))
        continue;
      consensus_.OnGone(rank);
      changed_.notify_all();
      Fail({fate.code(),
            absl::StrCat(Describe(members_, rank), " ", fate.message())});
    }
  }

  void OnStoreLost(const absl::Status& cause) override {
    std::lock_guard lock(mutex_);
    store_lost_ = cause;
    changed_.notify_all();
    Fail(cause);
  }

  GroupReport Report() override {
    std::lock_guard lock(mutex_);
    GroupReport report = {.id = group_.id,
                          .name = group_.name,
                          .failure = std::string(failure_.message())};
    report.job_ranks.reserve(members_.size());
    for (const Member& member : members_) {
      report.job_ranks.push_back(member.job_rank);
    }
    if (client_ != nullptr) {
      report.progress = client_->progress();
      report.waiting = client_->waiting();
    }
    if (agreeing_since_) {
      report.waiting.push_back({.operation = "Shrink",
                                .sequence = kShrinking,
                                .duration = absl::Now() - *agreeing_since_});
    }
    return report;
  }

  absl::Status StoreIsSilent() {
    membership_->NoteFailure();
    const StoreLink& link = membership_->link();
    return absl::UnavailableError(absl::StrCat(
        link.served_by_rank_zero
            ? absl::StrCat("job ", membership_->info(0).Describe(),
                           ", which serves ", link.description, ",")
            : link.description,
        " ", kSilent));
  }

  // Needs the lock.
  void Fail(const absl::Status& cause) {
    if (!failure_.ok() || cause.ok()) return;
    failure_ = cause;
    if (group_.is_main) membership_->NoteFailure();
    if (client_ != nullptr) client_->OnFailure(cause);
    changed_.notify_all();
  }

  const std::shared_ptr<Membership> membership_;
  const GroupIdentity group_;
  const std::vector<Member>& members_ = group_.members;
  const int rank_ = group_.rank;
  const std::shared_ptr<Store> store_;
  bool said_farewell_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  Client* client_ = nullptr;
  absl::Status failure_;
  std::map<int, Farewell> farewells_;
  absl::Status store_lost_;
  int64_t queries_ = 0;
  Deadline last_query_ = Deadline::min();
  Deadline asked_ =
      Deadline::min();  // When the progress query that is awaited was called.
  Deadline earliest_end_ = Deadline::min();
  std::vector<Answer> answers_;
  SurvivorConsensus consensus_;
  std::optional<absl::Time> agreeing_since_;

  std::unique_ptr<Subscription> subscription_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<ControlChannel>> CreateStoreControlChannel(
    std::shared_ptr<Membership> membership, GroupIdentity group) {
  auto control = std::make_shared<StoreControlChannel>(std::move(membership),
                                                       std::move(group));
  WEFT_RETURN_IF_ERROR(control->Start());
  return control;
}

}  // namespace weft
