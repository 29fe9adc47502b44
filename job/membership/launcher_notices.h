// What ranks tell their launcher: notices at the root of the store, outside any
// job's keys.

#ifndef WEFT_JOB_MEMBERSHIP_LAUNCHER_NOTICES_H_
#define WEFT_JOB_MEMBERSHIP_LAUNCHER_NOTICES_H_

#include <string_view>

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
// so those who left before then left another world.
inline constexpr std::string_view kEpochKey = "lobby/epoch";

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_LAUNCHER_NOTICES_H_
