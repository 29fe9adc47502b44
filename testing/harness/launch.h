// The two ways of running a test's ranks on this machine, over loopback.

#ifndef WEFT_TESTING_HARNESS_LAUNCH_H_
#define WEFT_TESTING_HARNESS_LAUNCH_H_

#include <functional>

#include "absl/time/time.h"
#include "weft/job/job.h"
#include "weft/testing/harness/layout.h"

namespace weft::testing {

void AsThreads(const Layout& layout, const RankBody& body);

// Forks. A rank's failed expectations fail the test, and so does any death that
// does not come from Die. A rank in Freeze is killed once the others have
// ended.
void AsProcesses(const Layout& layout, const RankBody& body);

// Runs `body` in a fork, as one such rank, so that this process starts no
// runtime.
inline void InAProcess(const std::function<void()>& body) {
  AsProcesses({.clusters = "a"}, [&](const JobOptions&) { body(); });
}

// For a rank that AsProcesses started: SIGKILL and SIGSTOP.
void Die();
void Freeze();

// Likewise SIGSTOP, and SIGCONT after `duration`.
void Pause(absl::Duration duration);

// Launches the layout, joins each rank to the job, and calls `body`.
void RunJob(const Layout& layout, const std::function<void(Job&)>& body);

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_LAUNCH_H_
