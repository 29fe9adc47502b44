// What is left to do for the jobs that this process has left, above all to
// serve their stores to ranks that still run.
//
// It is done in the background, since a rank that is about to exit with an
// error must not wait for healthy ones: its launcher would not learn of the
// failure. An exit with status 0 waits for it, and no other exit does.
//
// All functions are thread-safe, and may be called during exit. A forked child
// has none of its parent's departures.

#ifndef WEFT_JOB_MEMBERSHIP_DEPARTURES_H_
#define WEFT_JOB_MEMBERSHIP_DEPARTURES_H_

#include <string>
#include <string_view>

#include "absl/functional/any_invocable.h"
#include "weft/base/deadline.h"

namespace weft {

// Runs and destroys `task` on a thread of its own, or on this one if no other
// can be started. `place` names the store that it concerns.
void StartDeparture(std::string place, absl::AnyInvocable<void()> task);

// Waits for those from `place`, up to the deadline.
void AwaitDeparturesFrom(std::string_view place, Deadline deadline);

// Waits for all.
void AwaitDepartures();

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_DEPARTURES_H_
