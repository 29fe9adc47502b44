#include "weft/process_group/rendezvous.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/process_group/control_channel.h"
#include "weft/process_group/member.h"

namespace weft {

// A local copy of every key that was ever set. Waiting on the copy makes a wait
// abortable. It also lets a rank delete its keys without asking who has read
// them: whoever took part in the first step was already watching.
class Rendezvous::Board {
 public:
  Board(std::shared_ptr<Store> shared_store, absl::Duration full,
        absl::Duration haste)
      : store(std::move(shared_store)),
        timeout(full),
        limit(std::min(full, haste)),
        deadline(DeadlineAfter(limit)) {}

  ~Board() {
    subscription.reset();
    if (!written.empty()) store->MultiDelete(written).IgnoreError();
  }

  void Note(std::string_view key, std::optional<std::string_view> value) {
    if (!value) return;
    std::lock_guard lock(mutex);
    values.emplace(key, *value);
    changed.notify_all();
  }

  // Returns whether `ready` came before the deadline and any abort.
  bool Await(std::unique_lock<std::mutex>& lock,
             absl::FunctionRef<bool()> ready) {
    changed.wait_until(lock, deadline, [&] { return ready() || !cause.ok(); });
    return ready();
  }

  // The error for a wait that Await gave up on. Needs the lock.
  absl::Status Failure(std::string_view what) const {
    if (!cause.ok()) return cause;
    return absl::DeadlineExceededError(
        absl::StrCat(what, " in ", absl::FormatDuration(limit)));
  }

  const std::shared_ptr<Store> store;
  const absl::Duration timeout;
  const absl::Duration limit;
  const Deadline deadline;
  std::vector<std::string> written;
  std::unique_ptr<Subscription> subscription;

  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::string, std::string, std::less<>> values;
  absl::Status cause;
  std::vector<int> absent;
};

absl::StatusOr<Rendezvous> Rendezvous::Create(std::shared_ptr<Store> store,
                                              int rank, int size,
                                              absl::Duration timeout,
                                              absl::Duration haste) {
  Rendezvous rendezvous;
  rendezvous.board_ = std::make_shared<Board>(std::move(store), timeout, haste);
  rendezvous.ranks_.resize(size);
  std::iota(rendezvous.ranks_.begin(), rendezvous.ranks_.end(), 0);
  rendezvous.rank_ = rank;
  Board* board = rendezvous.board_.get();
  WEFT_ASSIGN_OR_RETURN(
      board->subscription,
      board->store->Watch("", {.on_change = [board](auto key, auto value) {
                            board->Note(key, value);
                          }}));
  return rendezvous;
}

Deadline Rendezvous::deadline() const { return board_->deadline; }

absl::Duration Rendezvous::timeout() const { return board_->timeout; }

Rendezvous Rendezvous::Subset(std::string_view name,
                              const std::vector<int>& ranks) const {
  Rendezvous subset;
  subset.board_ = board_;
  subset.scope_ = absl::StrCat(scope_, name, "/");
  for (const int rank : ranks) {
    if (rank == rank_) subset.rank_ = subset.size();
    subset.ranks_.push_back(ranks_[rank]);
  }
  return subset;
}

absl::StatusOr<std::vector<std::string>> Rendezvous::AllGather(
    std::string_view step, std::string_view value) const {
  const auto key = [&](size_t rank) {
    return absl::StrCat(scope_, step, "/", ranks_[rank]);
  };
  board_->written.push_back(key(rank_));
  WEFT_RETURN_IF_ERROR(
      board_->store->Set(key(rank_), value, Lifetime::kConnection));

  std::vector<std::string> all;
  const auto collect = [&] {
    while (all.size() < ranks_.size()) {
      const auto found = board_->values.find(key(all.size()));
      if (found == board_->values.end()) return false;
      all.push_back(found->second);
    }
    return true;
  };
  std::unique_lock lock(board_->mutex);
  if (board_->Await(lock, collect)) return all;

  std::vector<int> missing;
  for (size_t rank = 0; rank < ranks_.size(); ++rank) {
    if (!board_->values.contains(key(rank))) missing.push_back(ranks_[rank]);
  }
  if (board_->cause.ok()) board_->absent = missing;
  return board_->Failure(absl::StrCat(ListRanks(missing), " did not arrive"));
}

std::vector<int> Rendezvous::absent() const {
  std::lock_guard lock(board_->mutex);
  return board_->absent;
}

absl::Status Rendezvous::RunInterruptibly(
    std::string_view what, absl::FunctionRef<absl::Status()> task,
    absl::FunctionRef<void()> interrupt) const {
  std::optional<absl::Status> result;
  const auto run = [&] {
    absl::Status status = task();
    std::lock_guard lock(board_->mutex);
    result = std::move(status);
    board_->changed.notify_all();
  };
  WEFT_ASSIGN_OR_RETURN(const std::jthread thread,
                        StartThread("weft-connect", run));

  std::unique_lock lock(board_->mutex);
  if (board_->Await(lock, [&] { return result.has_value(); })) return *result;
  absl::Status failure = board_->Failure(absl::StrCat(what, " did not finish"));
  lock.unlock();
  interrupt();
  return failure;
}

void Rendezvous::Abort(const absl::Status& cause) const {
  std::lock_guard lock(board_->mutex);
  board_->cause.Update(cause);
  board_->changed.notify_all();
}

absl::Status Rendezvous::Explain(const absl::Status& symptom) const {
  std::unique_lock lock(board_->mutex);
  board_->changed.wait_until(lock, DeadlineAfter(kNewsDelay),
                             [&] { return !board_->cause.ok(); });
  return board_->cause.ok() ? symptom : board_->cause;
}

}  // namespace weft
