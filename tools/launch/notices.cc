#include "weft/tools/launch/notices.h"

#include <sys/eventfd.h>

#include <tuple>
#include <utility>

#include "weft/base/deadline.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/base/wire.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/job/membership/launcher_notices.h"
#include "weft/store/meeting.h"

namespace weft::launch {
namespace {

constexpr absl::Duration kTimeToAnswer = absl::Seconds(2);

}  // namespace

absl::StatusOr<std::unique_ptr<Notices>> Notices::Watch(
    const Endpoint& store, const std::string& token) {
  std::unique_ptr<Notices> notices(new Notices);
  WEFT_ASSIGN_OR_RETURN(
      notices->event_,
      FileDescriptor::Adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            "making an eventfd"));
  WEFT_ASSIGN_OR_RETURN(notices->store_, TcpStore::Connect({store, token}));
  notices->job_ =
      JobKeys(notices->store_, NormalizeName(GetVariable("WEFT_JOB")));
  Notices* const self = notices.get();
  Watcher watcher = {
      [self](auto key, auto value) { self->OnChange(key, value); },
      [self](const absl::Status&) { self->OnLost(); }};
  const std::tuple<Store*, std::string_view, Reports> watched[] = {
      {self->store_.get(), kEvictedKey, Reports::kSets},
      {self->store_.get(), kLeavingKey, Reports::kSets},
      {self->job_.get(), kEpochKey, Reports::kSets},
      {self->job_.get(), kClaim, Reports::kDeletions}};
  for (const auto& [keys, prefix, reports] : watched) {
    watcher.reports = reports;
    WEFT_ASSIGN_OR_RETURN(self->subscriptions_.emplace_back(),
                          keys->Watch(prefix, watcher));
  }
  return notices;
}

Notices::~Notices() {
  if (store_) store_->Close();  // The sender may be waiting for it.
}

void Notices::OnChange(std::string_view key,
                       std::optional<std::string_view> value) {
  const MutexLock lock(mutex_);
  auto [step, rank] = Meeting::SplitKey(key);
  const bool names_rank = value && WireDecode(*value, rank);
  // A rank's claim goes when it leaves the job, and when it dies.
  if (value ? key == kLeavingKey && names_rank : step == kClaim) {
    if (!places_.contains(rank)) places_[rank] = ++last_place_;
    changed_.NotifyAll();
  } else if (value && (key == kEpochKey || key == kLeavingKey)) {
    places_.clear();
  } else if (key == kEvictedKey && names_rank) {
    evicted_.push_back(rank);
    eventfd_write(fd(), 1);
  }
}

void Notices::OnLost() {
  const MutexLock lock(mutex_);
  silent_ = true;
  changed_.NotifyAll();
}

std::vector<int> Notices::TakeEvicted() {
  const MutexLock lock(mutex_);
  eventfd_t count = 0;
  eventfd_read(fd(), &count);
  return std::exchange(evicted_, {});
}

int Notices::PlaceInLeaving(int rank) {
  const MutexLock lock(mutex_);
  // This notice comes back after all that the store has seen so far.
  const auto announce = [this, rank] {
    Notify(*store_, kLeavingKey, WireEncode(rank));
  };
  if (!silent_ && !places_.contains(rank) && sender_.Post(announce).ok()) {
    const Deadline deadline = DeadlineAfter(kTimeToAnswer);
    while (!silent_ && !places_.contains(rank)) {
      if (!changed_.WaitUntil(mutex_, deadline)) silent_ = true;
    }
  }
  const auto found = places_.find(rank);
  return found == places_.end() ? 0 : found->second;
}

}  // namespace weft::launch
