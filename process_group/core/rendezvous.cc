#include "weft/process_group/rendezvous.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <set>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/base/wire.h"
#include "weft/process_group/control_channel.h"
#include "weft/process_group/member.h"
#include "weft/store/meeting.h"

namespace weft {

// A step's keys are "in/<leader>/<scope>:<step>/<rank>" for the values, and the
// same under "out" for the result. A rank watches for the result before it
// posts, so the leader may delete them all at any time after that.
struct Rendezvous::Shared {
  ~Shared() {
    meeting.Unwatch();
    if (!written.empty()) store->MultiDelete(written).IgnoreError();
  }

  absl::Status WatchOnce(const std::string& prefix) {
    const MutexLock lock(watch_mutex);
    if (watched.contains(prefix)) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(meeting.Watch(prefix, {}, {}, Reports::kSets));
    watched.insert(prefix);
    return absl::OkStatus();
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
  std::vector<std::string> written ABSL_GUARDED_BY(mutex);  // To delete.
  std::vector<int> absent ABSL_GUARDED_BY(mutex);

  Mutex watch_mutex;
  std::set<std::string> watched ABSL_GUARDED_BY(watch_mutex);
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
  const auto list_non_empty = [](const std::vector<std::string>& values) {
    WireWriter list;
    for (uint32_t rank = 0; rank < values.size(); ++rank) {
      if (!values[rank].empty()) list.Write(rank, values[rank]);
    }
    return list.Take();
  };
  WEFT_ASSIGN_OR_RETURN(const std::string list,
                        Combine(step, value, list_non_empty));
  std::vector<std::string> values(ranks_.size());
  for (WireReader in(list); !in.done();) {
    const uint32_t rank = in.U32();
    if (rank >= values.size() || !in.Read(values[rank]).ok()) {
      return absl::DataLossError(
          absl::StrCat("rank ", ranks_[0], " sent a malformed list"));
    }
  }
  return values;
}

absl::StatusOr<std::string> Rendezvous::Combine(
    std::string_view step, std::string_view value,
    absl::FunctionRef<std::string(std::vector<std::string>)> combine) const {
  Shared& shared = *shared_;
  Meeting& meeting = shared.meeting;
  const int leader = ranks_[0];
  const int self = ranks_[rank_];
  const std::string scope = absl::StrCat(leader, "/", scope_, ":");
  const std::string in = absl::StrCat("in/", scope, step);
  const std::string out = absl::StrCat("out/", scope, step);
  const std::string own_key = Meeting::Key(in, self);

  WEFT_RETURN_IF_ERROR(shared.WatchOnce(self == leader
                                            ? absl::StrCat("in/", leader, "/")
                                            : absl::StrCat("out/", scope)));
  MutexLock lock(shared.mutex);
  shared.written.push_back(own_key);
  lock.Unlock();
  WEFT_RETURN_IF_ERROR(meeting.Post(in, self, value));
  meeting.Note(in, self, value);
  WEFT_ASSIGN_OR_RETURN(
      Meeting::Result heard,
      self == leader
          ? meeting.Gather(in, ranks_, deadline())
          : meeting.AwaitLeader(out, leader, in, ranks_, deadline()));

  lock.Lock();
  if (!heard.missing.empty()) {
    shared.absent = heard.missing;
    return shared.TimedOut(
        absl::StrCat(ListRanks(heard.missing), " did not arrive"));
  }
  std::erase(shared.written, own_key);
  if (self != leader) return std::move(heard.records[0]);
  for (const int rank : ranks_)
    shared.written.push_back(Meeting::Key(in, rank));
  shared.written.push_back(Meeting::Key(out, leader));
  lock.Unlock();
  std::string result = combine(std::move(heard.records));
  WEFT_RETURN_IF_ERROR(meeting.Post(out, leader, result));
  return result;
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
