#include "weft/tools/launch/notices.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/job/inquiry.h"
#include "weft/job/launcher_notices.h"
#include "weft/store/tcp_store.h"

namespace weft::launch {

absl::StatusOr<std::unique_ptr<Notices>> Notices::Watch(
    const Endpoint& store, const std::string& token) {
  std::unique_ptr<Notices> notices(new Notices);
  WEFT_ASSIGN_OR_RETURN(
      notices->event_,
      FileDescriptor::Adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                            "making an eventfd"));
  WEFT_ASSIGN_OR_RETURN(notices->store_, TcpStore::Connect({store, token}));
  const auto note = [self = notices.get()](auto key, auto value) {
    int rank = 0;
    if (key != kOutcastKey || !value || !absl::SimpleAtoi(*value, &rank))
      return;
    const std::lock_guard lock(self->mutex_);
    self->outcasts_.push_back(rank);
    eventfd_write(self->fd(), 1);
  };
  WEFT_ASSIGN_OR_RETURN(
      notices->of_outcasts_,
      notices->store_->Watch(kOutcastKey, {.on_change = note}));
  const auto count = [self = notices.get()](auto key, auto value) {
    if (!value) return;
    const std::lock_guard lock(self->mutex_);
    if (key == kTurnKey) {
      self->leavers_.clear();
    } else if (int rank = 0;
               key == kLeavingKey && absl::SimpleAtoi(*value, &rank)) {
      self->leavers_.push_back(rank);
    }
  };
  WEFT_ASSIGN_OR_RETURN(
      notices->of_leavers_,
      notices->store_->Watch(kLeavingKey, {.on_change = count}));
  notices->job_ =
      JobKeys(notices->store_, NormalizeName(GetVariable("WEFT_JOB")));
  WEFT_ASSIGN_OR_RETURN(notices->of_joining_,
                        notices->job_->Watch(kTurnKey, {.on_change = count}));
  return notices;
}

std::vector<int> Notices::TakeOutcasts() {
  const std::lock_guard lock(mutex_);
  eventfd_t count = 0;
  eventfd_read(fd(), &count);
  return std::exchange(outcasts_, {});
}

int Notices::PlaceInLeaving(int rank) {
  const std::lock_guard lock(mutex_);
  const auto found = std::ranges::find(leavers_, rank);
  return found == leavers_.end() ? 0 : found - leavers_.begin() + 1;
}

}  // namespace weft::launch
