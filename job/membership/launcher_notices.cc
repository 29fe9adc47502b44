#include "weft/job/membership/launcher_notices.h"

#include <utility>

#include "weft/base/wire.h"
#include "weft/job/diagnostics/status_query.h"

namespace weft {

void LauncherNotices::NoteEvicted(int job_rank) {
  Post(kEvictedKey, WireEncode(job_rank));
}

void LauncherNotices::NoteLeaving(int job_rank) {
  const MutexLock lock(mutex_);
  if (leavers_.insert(job_rank).second) Post(kLeavingKey, WireEncode(job_rank));
}

void LauncherNotices::NoteGoingOn() {
  const MutexLock lock(mutex_);
  if (!std::exchange(leavers_, {}).empty()) Post(kLeavingKey, "");
}

void LauncherNotices::Post(std::string_view key, std::string value) {
  if (store_ == nullptr) return;
  sender_
      .Post([store = store_, key, value = std::move(value)] {
        Notify(*store, key, value);
      })
      .IgnoreError();
}

}  // namespace weft
