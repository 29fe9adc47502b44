#include "weft/job/membership/store_control_channel.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/job/membership/progress_query.h"
#include "weft/job/membership/survivor_consensus.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// A notice's key is its kind. Its value is the sender's rank, and then:
constexpr std::string_view kFailure = "failure";    // the cause
constexpr std::string_view kFarewell = "farewell";  // collectives, Traffic list
constexpr std::string_view kQuit = "quit";  // nothing; it leaves a failed group
constexpr std::string_view kQuery = "query";  // its number
constexpr std::string_view kHere = "here";    // Progress
constexpr std::string_view kCome = "come";    // round, ready
constexpr std::string_view kClose = "close";  // round, drop_absent

// The messages between a member that leaves and `rank`.
struct Traffic {
  static auto Fields(auto& self) {
    return std::tie(self.rank, self.counts.sent, self.counts.received);
  }

  int rank = 0;
  MessageCounts counts;
};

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
        query_(members_.size()),
        consensus_(static_cast<int>(members_.size())) {}

  ~StoreControlChannel() override {
    subscription_.reset();
    membership_->Unobserve(this);
    // So that Shrink does not wait for this rank.
    if (!said_farewell_) Post(kQuit);
  }

  absl::Status Start() {
    membership_->launcher().NoteGoingOn();
    membership_->Observe(this);
    WEFT_ASSIGN_OR_RETURN(subscription_,
                          store_->Watch("", {.on_change =
                                                 [this](auto key, auto value) {
                                                   OnNotice(key, *value);
                                                 },
                                             .reports = Reports::kSets}));
    return absl::OkStatus();
  }

  // The store tells the ranks in turn. The first may have failed, and closed
  // their connections, long before the last hear why.
  absl::Duration news_delay() const override {
    return std::max(kNewsDelay,
                    membership_->world_size() * absl::Milliseconds(10));
  }

  void Attach(Client* client) override {
    const MutexLock lock(mutex_);
    client_ = client;
    if (client == nullptr) return;
    if (!failure_.ok()) client->OnFailure(failure_);
    for (const auto& [rank, farewell] : farewells_) {
      client->OnFarewell(rank, farewell.collectives, farewell.messages);
    }
  }

  void ReportFailure(const absl::Status& cause,
                     std::optional<int> leaver) override {
    if (group_.is_main) membership_->NoteFailure();
    if (leaver) NoteLeaving(*leaver);
    Post(kFailure, cause);
  }

  void SayFarewell(int64_t collectives,
                   absl::Span<const MessageCounts> messages) override {
    std::vector<Traffic> traffic;
    for (int rank = 0; rank < std::ssize(messages); ++rank) {
      if (messages[rank].sent + messages[rank].received > 0)
        traffic.push_back({rank, messages[rank]});
    }
    said_farewell_ = true;
    // Other groups come and go, so leaving one counts only once a call misses
    // this rank.
    if (group_.is_main) NoteLeaving(rank_);
    Post(kFarewell, collectives, traffic);
  }

  void QueryProgress(Deadline since) override {
    const MutexLock lock(mutex_);
    if (const auto number = query_.Ask(since)) Post(kQuery, *number);
  }

  std::optional<absl::StatusOr<Answers>> PollProgress(Deadline since) override {
    QueryProgress(since);
    const MutexLock lock(mutex_);
    Answers answers = query_.Answers(since);
    const auto came = [](const auto& answer) { return answer.has_value(); };
    if (failure_.ok() && !std::ranges::all_of(answers, came)) {
      if (!query_.HasExpired(since)) return std::nullopt;
      if (!answers[rank_]) return StoreIsSilent();
    }
    return answers;
  }

  absl::StatusOr<Survivors> AgreeOnSurvivors(bool ready, absl::Duration timeout,
                                             bool drop_absent) override {
    const MutexLock lock(mutex_);
    // A round that ended without this rank is over for it too.
    const int64_t round = std::ssize(consensus_.verdicts());
    agreeing_since_ = absl::Now();
    const bool over = Vote(round, kCome, ready, timeout) ||
                      Vote(round, kClose, drop_absent, kAnswerTime);
    agreeing_since_.reset();
    if (!over) return StoreIsSilent();
    if (consensus_.is_gone(rank_)) {
      return absl::AbortedError(
          "this rank came too late, and the others have gone on without it");
    }
    if (std::ssize(consensus_.verdicts()) == round) {
      return absl::FailedPreconditionError(absl::StrCat(
          store_lost_.message(),
          "; the survivors cannot agree without it. Start the job with "
          "weft_run, or through a relay, whose store outlives every rank"));
    }
    const SurvivorConsensus::Verdict& verdict = consensus_.verdicts()[round];
    if (!verdict.present.empty() && verdict.present[0] == rank_) {
      for (const int rank : verdict.absent) {
        membership_->launcher().NoteEvicted(members_[rank].job_rank);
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
    MessageCounts messages;
  };

  // Before the peers hear of it, and so before any of them can react.
  void NoteLeaving(int rank) {
    membership_->launcher().NoteLeaving(members_[rank].job_rank);
  }

  void Post(std::string_view kind, const auto&... fields) {
    membership_->InBackground(
        [store = store_, kind, value = WireEncode(rank_, fields...)] {
          Notify(*store, kind, value);
        });
  }

  bool IsOver(int64_t round) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    return std::ssize(consensus_.verdicts()) > round ||
           consensus_.is_gone(rank_) || !store_lost_.ok();
  }

  // Posts a notice for the round, and returns whether that ends in time.
  bool Vote(int64_t round, std::string_view kind, bool flag,
            absl::Duration timeout) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!IsOver(round)) Post(kind, round, flag);
    const Deadline deadline = DeadlineAfter(timeout);
    while (!IsOver(round) && changed_.WaitUntil(mutex_, deadline)) {
    }
    return IsOver(round);
  }

  void OnNotice(std::string_view kind, std::string_view value) {
    WireReader in(value);
    int rank = 0;
    if (!in.Read(rank).ok() || rank < 0 || rank >= std::ssize(members_)) return;
    const auto is = [&](std::string_view wanted, auto&... fields) {
      return kind == wanted && in.Read(fields...).done();
    };
    int64_t number = 0;
    bool flag = false;

    const MutexLock lock(mutex_);
    if (is(kQuery, number) && query_.OnQuery(number)) {
      Post(kHere, client_ ? client_->progress() : Progress());
    } else if (Progress progress; is(kHere, progress)) {
      query_.OnAnswer(rank, progress);
    } else if (is(kCome, number, flag)) {
      consensus_.OnCome(number, rank, flag);
    } else if (is(kClose, number, flag)) {
      consensus_.OnClose(number, rank, flag);
    } else if (is(kQuit)) {
      consensus_.OnGone(rank);
    } else if (absl::Status cause; is(kFailure, cause)) {
      Fail(cause);
    } else if (std::vector<Traffic> traffic; is(kFarewell, number, traffic)) {
      const auto mine = std::ranges::find(traffic, rank_, &Traffic::rank);
      const MessageCounts messages =
          mine == traffic.end() ? MessageCounts() : mine->counts;
      farewells_[rank] = {number, messages};
      query_.OnLeft(rank);
      consensus_.OnGone(rank);
      if (client_ != nullptr) client_->OnFarewell(rank, number, messages);
    }
    changed_.NotifyAll();
  }

  void OnRankGone(int job_rank, const absl::Status& fate) override {
    const MutexLock lock(mutex_);
    for (int rank = 0; rank < std::ssize(members_); ++rank) {
      if (members_[rank].job_rank != job_rank || farewells_.contains(rank))
        continue;
      consensus_.OnGone(rank);
      changed_.NotifyAll();
      Fail({fate.code(),
            absl::StrCat(Describe(members_, rank), " ", fate.message())});
    }
  }

  void OnStoreLost(const absl::Status& cause) override {
    const MutexLock lock(mutex_);
    store_lost_ = cause;
    changed_.NotifyAll();
    Fail(cause);
  }

  GroupReport Report() override {
    const MutexLock lock(mutex_);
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

  void Fail(const absl::Status& cause) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    if (!failure_.ok() || cause.ok()) return;
    failure_ = cause;
    if (group_.is_main) membership_->NoteFailure();
    if (client_ != nullptr) client_->OnFailure(cause);
  }

  const std::shared_ptr<Membership> membership_;
  const GroupIdentity group_;
  const std::vector<Member>& members_ = group_.members;
  const int rank_ = group_.rank;
  const std::shared_ptr<Store> store_;
  bool said_farewell_ = false;

  Mutex mutex_;
  CondVar changed_;  // For AgreeOnSurvivors.
  Client* client_ ABSL_GUARDED_BY(mutex_) = nullptr;
  absl::Status failure_ ABSL_GUARDED_BY(mutex_);
  std::map<int, Farewell> farewells_ ABSL_GUARDED_BY(mutex_);
  absl::Status store_lost_ ABSL_GUARDED_BY(mutex_);
  ProgressQuery query_ ABSL_GUARDED_BY(mutex_);
  SurvivorConsensus consensus_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> agreeing_since_ ABSL_GUARDED_BY(mutex_);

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
