#include "weft/job/store_liaison.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "weft/base/status_macros.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// How long a live rank may take to answer the roll.
constexpr absl::Duration kAnswerTime = absl::Seconds(2);

// A notice's key is "<kind>/<sender's rank>". Its value is:
constexpr std::string_view kFailure = "failure";  // code, message
constexpr std::string_view kFarewell =
    "farewell";                             // collectives, (rank, letters)...
constexpr std::string_view kRoll = "roll";  // nothing
constexpr std::string_view kHere = "here";  // started, finished, collective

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

class StoreLiaison final : public Liaison, private Watchdog::Observer {
 public:
  StoreLiaison(std::shared_ptr<Watchdog> watchdog, const std::string& prefix,
               std::vector<Member> members, int rank, bool is_world)
      : watchdog_(std::move(watchdog)),
        store_(std::make_shared<PrefixStore>(watchdog_->store(), prefix)),
        members_(std::move(members)),
        rank_(rank),
        is_world_(is_world),
        roll_(members_.size()) {}

  ~StoreLiaison() override {
    subscription_.reset();
    watchdog_->Unobserve(this);
  }

  absl::Status Start() {
    watchdog_->Observe(this);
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

  void ReportFailure(const absl::Status& cause) override {
    if (is_world_) watchdog_->NoteFailure();
    Post(kFailure, absl::StrCat(cause.raw_code(), " ", cause.message()));
  }

  void SayFarewell(int64_t collectives,
                   absl::Span<const int64_t> letters) override {
    std::string text = absl::StrCat(collectives);
    for (size_t rank = 0; rank < letters.size(); ++rank) {
      if (letters[rank] > 0)
        absl::StrAppend(&text, " ", rank, " ", letters[rank]);
    }
    Post(kFarewell, std::move(text));
  }

  absl::StatusOr<std::vector<std::optional<Progress>>> RollCall() override {
    std::unique_lock lock(mutex_);
    if (!answered_) Post(kRoll, "");
    changed_.wait_until(lock, DeadlineAfter(kAnswerTime), [&] {
      return answers_ == members_.size() || !failure_.ok();
    });
    if (roll_[rank_] || !failure_.ok()) return roll_;
    watchdog_->NoteFailure();
    const StoreLink& link = watchdog_->link();
    return absl::UnavailableError(absl::StrCat(
        link.served_by_rank_zero
            ? absl::StrCat("job ", watchdog_->profile(0).Describe(),
                           ", which serves ", link.description, ",")
            : link.description,
        " does not respond: it is stopped or cut off"));
  }

 private:
  struct Farewell {
    int64_t collectives = 0;
    int64_t letters = 0;
  };

  void Post(std::string_view kind, std::string value) {
    watchdog_->InBackground(
        [store = store_, key = absl::StrCat(kind, "/", rank_),
         value = std::move(value)] { Notify(*store, key, value); });
  }

  void OnNotice(std::string_view key, std::string_view value) {
    const auto [kind, sender] =
        std::pair<std::string_view, std::string_view>(absl::StrSplit(key, '/'));
    size_t rank = 0;
    if (!absl::SimpleAtoi(sender, &rank) || rank >= members_.size()) return;
    const std::vector<int64_t> numbers = Numbers(value);

    std::lock_guard lock(mutex_);
    if (kind == kRoll && !std::exchange(answered_, true)) {
      const Progress progress = client_ ? client_->progress() : Progress();
      Post(kHere, absl::StrCat(progress.started, " ", progress.finished, " ",
                               static_cast<int>(progress.last_finished)));
    } else if (kind == kHere && numbers.size() == 3) {
      Answer(rank,
             {numbers[0], numbers[1], static_cast<Collective>(numbers[2])});
    } else if (kind == kFailure && !numbers.empty()) {
      Fail({static_cast<absl::StatusCode>(numbers[0]),
            value.substr(value.find(' ') + 1)});
    } else if (kind == kFarewell && numbers.size() % 2 == 1) {
      Farewell& farewell = farewells_[static_cast<int>(rank)];
      farewell.collectives = numbers[0];
      for (size_t i = 1; i < numbers.size(); i += 2) {
        if (numbers[i] == rank_) farewell.letters = numbers[i + 1];
      }
      Answer(rank, {.has_left = true});
      if (client_ != nullptr) {
        client_->OnFarewell(static_cast<int>(rank), farewell.collectives,
                            farewell.letters);
      }
    }
  }

  void OnRankGone(int job_rank, const absl::Status& fate) override {
    std::lock_guard lock(mutex_);
    for (int rank = 0; rank < std::ssize(members_); ++rank) {
      if (members_[rank].job_rank != job_rank || farewells_.contains(rank))
        continue;
      Fail({fate.code(),
            absl::StrCat(Describe(members_, rank), " ", fate.message())});
    }
  }

  void OnStoreLost(const absl::Status& cause) override {
    std::lock_guard lock(mutex_);
    Fail(cause);
  }

  // These need the lock.

  void Answer(size_t rank, const Progress& progress) {
    if (!roll_[rank]) ++answers_;
    roll_[rank] = progress;
    changed_.notify_all();
  }

  void Fail(const absl::Status& cause) {
    if (!failure_.ok() || cause.ok()) return;
    failure_ = cause;
    if (is_world_) watchdog_->NoteFailure();
    if (client_ != nullptr) client_->OnFailure(cause);
    changed_.notify_all();
  }

  const std::shared_ptr<Watchdog> watchdog_;
  const std::shared_ptr<Store> store_;
  const std::vector<Member> members_;
  const int rank_;
  const bool is_world_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Client* client_ = nullptr;
  absl::Status failure_;
  std::map<int, Farewell> farewells_;
  bool answered_ = false;
  std::vector<std::optional<Progress>> roll_;
  size_t answers_ = 0;

  std::unique_ptr<Subscription> subscription_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Liaison>> CreateStoreLiaison(
    std::shared_ptr<Watchdog> watchdog, const std::string& prefix,
    std::vector<Member> members, int rank, bool is_world) {
  auto liaison = std::make_shared<StoreLiaison>(
      std::move(watchdog), prefix, std::move(members), rank, is_world);
  WEFT_RETURN_IF_ERROR(liaison->Start());
  return liaison;
}

}  // namespace weft
