// MPI's process-wide state: starting it, ending it, and waiting on it.

#ifndef WEFT_PROCESS_GROUP_MPI_ENVIRONMENT_H_
#define WEFT_PROCESS_GROUP_MPI_ENVIRONMENT_H_

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace weft::mpi {

// The tag of every message that Weft sends.
inline constexpr int kMessageTag = 0;

// Initialises MPI with MPI_THREAD_MULTIPLE, unless the program has, in which
// case that level is checked. Thread-safe.
//
// Weft finalises MPI only if it initialised it, when the process exits. As
// MPI_Finalize waits for every rank, that is skipped if the exit code is not 0
// or a group is still alive, and the launcher then ends the job.
absl::Status Initialize();

// The status for an MPI return code.
absl::Status Check(int code, std::string_view call);

// Calls `step` until it returns true, where there is no engine to wait in. MPI
// has no wait that sleeps, so this yields at first and then naps for longer and
// longer, up to a millisecond.
void Poll(absl::FunctionRef<bool()> step);

// Gives up on a request that has not finished. MPI cannot be made to let go of
// `memory`, so that is kept until the process exits.
void Abandon(std::shared_ptr<void> memory);

// Counts a rank's messages on a communicator where some may never be received.
struct Tally {
  std::vector<int64_t> sent;  // To each rank.
  int64_t received = 0;
};

// Frees a communicator at some later call of this, once all of its ranks have
// retired it, and what their tallies leave over has been dropped. Does not
// wait. MPI reuses the id of a freed communicator, so a message still addressed
// to it would turn up elsewhere. A rank with a failed group or an unfinished
// request must therefore not retire it, and it is then never freed.
void Retire(MPI_Comm comm, Tally tally = {});

// While one of these exists, errors on a communicator of the program's are
// returned rather than fatal. Thread-safe.
class ReturningErrors {
 public:
  explicit ReturningErrors(MPI_Comm comm);
  ReturningErrors(const ReturningErrors&) = delete;
  ReturningErrors& operator=(const ReturningErrors&) = delete;
  ~ReturningErrors();

 private:
  MPI_Comm comm_;
};

// Keeps MPI from being finalised at exit while it exists.
class Use {
 public:
  Use();
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use();
};

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_ENVIRONMENT_H_
