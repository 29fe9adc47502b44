#include "weft/process_group/rendezvous.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/process_group/control_channel.h"
#include "weft/process_group/member.h"
#include "weft/store/meeting.h"

namespace weft {

// A rank may delete its keys at any time, since whoever took part in the first
// step was already watching.
struct Rendezvous::Shared {
  ~Shared() {
    meeting.Unwatch();
    if (!written.empty()) store->MultiDelete(written).IgnoreError();
  }

  absl::Status TimedOut(std::string_view what) const {
    return absl::DeadlineExceededError(
        absl::StrCat(what, " in ", absl::FormatDuration(limit)));
  }

  const std::shared_ptr<Store> store;
  const absl::Duration timeout;
  const absl::Duration limit;
  const Deadline deadline = DeadlineAfter(limit);
  Meeting meeting{*store};
  std::atomic<int> tasks = 0;

  Mutex mutex;
  std::vector<std::string> written ABSL_GUARDED_BY(mutex);
  std::vector<int> absent ABSL_GUARDED_BY(mutex);
};

absl::StatusOr<Rendezvous> Rendezvous::Create(std::shared_ptr<Store> store,
                                              int rank, int size,
                                              absl::Duration timeout,
                                              absl::Duration haste) {
  Rendezvous rendezvous;
  rendezvous.shared_.reset(
      new Shared{std::move(store), timeout, std::min(timeout, haste)});
  rendezvous.ranks_.resize(size);
  std::iota(rendezvous.ranks_.begin(), rendezvous.ranks_.end(), 0);
  rendezvous.rank_ = rank;
  WEFT_RETURN_IF_ERROR(rendezvous.shared_->meeting.Watch(""));
  return rendezvous;
}

Deadline Rendezvous::deadline() const { return shared_->deadline; }

absl::Duration Rendezvous::timeout() const { return shared_->timeout; }

Rendezvous Rendezvous::Subset(std::string_view name,
                              const std::vector<int>& ranks) const {
  Rendezvous subset;
  subset.shared_ = shared_;
  subset.scope_ = absl::StrCat(scope_, name, "/");
  for (const int rank : ranks) {
    if (rank == rank_) subset.rank_ = subset.size();
    subset.ranks_.push_back(ranks_[rank]);
  }
  return subset;
}

absl::StatusOr<std::vector<std::string>> Rendezvous::AllGather(
    std::string_view step, std::string_view value) const {
  const std::string name = absl::StrCat(scope_, step);
  MutexLock lock(shared_->mutex);
  shared_->written.push_back(Meeting::Key(name, ranks_[rank_]));
  lock.Unlock();
  WEFT_RETURN_IF_ERROR(shared_->meeting.Post(name, ranks_[rank_], value));
  WEFT_ASSIGN_OR_RETURN(Meeting::Result all,
                        shared_->meeting.Gather(name, ranks_, deadline()));
  if (all.missing.empty()) return std::move(all.records);
  lock.Lock();
  shared_->absent = all.missing;
  return shared_->TimedOut(
      absl::StrCat(ListRanks(all.missing), " did not arrive"));
}

std::vector<int> Rendezvous::absent() const {
  const MutexLock lock(shared_->mutex);
  return shared_->absent;
}

absl::Status Rendezvous::RunInterruptibly(
    std::string_view what, absl::FunctionRef<absl::Status()> task,
    absl::FunctionRef<void()> interrupt) const {
  // The end of a task is awaited as a local record, in a step with no name.
  const int number = shared_->tasks++;
  absl::Status result;
  const auto run = [&] {
    result = task();
    shared_->meeting.Note("", number, "");
  };
  WEFT_ASSIGN_OR_RETURN(const std::jthread thread,
                        StartThread("weft-connect", run));
  const auto ended = shared_->meeting.Gather("", {number}, deadline());
  if (ended.ok() && ended->missing.empty()) return result;
  interrupt();
  return ended.ok() ? shared_->TimedOut(absl::StrCat(what, " did not finish"))
                    : ended.status();
}

void Rendezvous::Abort(const absl::Status& cause) const {
  shared_->meeting.Abort(cause);
}

absl::Status Rendezvous::Explain(const absl::Status& symptom) const {
  WEFT_RETURN_IF_ERROR(shared_->meeting.AwaitAbort(DeadlineAfter(kNewsDelay)));
  return symptom;
}

}  // namespace weft
