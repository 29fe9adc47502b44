// What ranks tell their launcher: notices at the root of the store, outside any
// job's keys.

#ifndef WEFT_JOB_MEMBERSHIP_LAUNCHER_NOTICES_H_
#define WEFT_JOB_MEMBERSHIP_LAUNCHER_NOTICES_H_

#include <set>
#include <string>
#include <string_view>

#include "absl/base/thread_annotations.h"
#include "weft/base/executor.h"
#include "weft/base/mutex.h"
#include "weft/store/store.h"

namespace weft {

// The job rank of a process that Shrink has given up waiting for. Nothing else
// would end that process if it is stuck.
inline constexpr std::string_view kEvictedKey = "evicted";

// The job rank of a process that leaves a world that still worked, aborts a
// group, or has left one whose call needs it. Its peers may fail on that
// account, and exit before it does. An empty value takes back those so far,
// since the job is going on.
inline constexpr std::string_view kLeavingKey = "leaving";

// This one is among a job's keys. Rank 0 sets it each time that the ranks join,
// so those who left before then left another world. It has this name in all
// versions, since a rank finds the others, and their version, through it.
inline constexpr std::string_view kEpochKey = "lobby/turn";

// A rank's end. Thread-safe, and never waits.
class LauncherNotices {
 public:
  // `store` is null if no launcher can be listening. `sender` calls it.
  LauncherNotices(Store* store, SerialExecutor& sender)
      : store_(store), sender_(sender) {}

  void NoteEvicted(int job_rank);
  void NoteLeaving(int job_rank);

  // Takes back those who were leaving, if any, as this rank makes a new group.
  void NoteGoingOn();

 private:
  void Post(std::string_view key, std::string value);

  Store* const store_;
  SerialExecutor& sender_;
  Mutex mutex_;
  std::set<int> leavers_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_LAUNCHER_NOTICES_H_
