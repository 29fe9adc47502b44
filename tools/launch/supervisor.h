// Runs one node's ranks to their end. It knows processes, not Weft.
//
// The first failure starts a countdown: a grace in which the other ranks can
// report what they saw, then SIGTERM, and a second later SIGKILL. SIGINT or
// SIGTERM to this process skips the grace and takes the place of that SIGTERM,
// and a repeated one skips the second too. Under `keep_going`, the end of a
// rank starts no countdown.

#ifndef WEFT_TOOLS_LAUNCH_SUPERVISOR_H_
#define WEFT_TOOLS_LAUNCH_SUPERVISOR_H_

#include <csignal>
#include <functional>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "weft/base/file_descriptor.h"
#include "weft/base/mutex.h"
#include "weft/tools/launch/console.h"
#include "weft/tools/launch/failure.h"
#include "weft/tools/launch/process_tree.h"

namespace weft::launch {

// Turns SIGINT and SIGTERM into input, while it lives.
class Interrupts {
 public:
  Interrupts();
  ~Interrupts();

  // Readable while there is one to take. -1 if there was no descriptor.
  int fd() const { return fd_.get(); }

  // Does not wait.
  std::optional<Failure> Take() const;

 private:
  sigset_t old_mask_;
  FileDescriptor fd_;
};

// Brings the news of a failure elsewhere to Supervise(). Thread-safe.
class FailureInbox {
 public:
  // Takes an eventfd.
  explicit FailureInbox(FileDescriptor event);

  // Only the first one counts.
  void Post(const Failure& failure);

  // Readable from then on.
  int fd() const { return event_.get(); }

  std::optional<Failure> Get() const;

 private:
  const FileDescriptor event_;
  mutable Mutex mutex_;
  std::optional<Failure> failure_ ABSL_GUARDED_BY(mutex_);
};

class Notices;

struct Supervision {
  std::vector<Command> commands;
  int first_rank = 0;  // What the first command is called in output.
  absl::Duration grace;
  bool prefix_stdout = true;
  bool keep_going = false;
  const FailureInbox* inbox = nullptr;
  // Under `keep_going`, its evicted ranks are killed.
  Notices* notices = nullptr;
  // Told at once of the failure that ends the job, and of one that replaces it.
  // Must not block. May be empty.
  std::function<void(const Failure&)> on_failure;
};

// Returns when no rank, and nothing that one started, is left. Output may still
// be queued in `console`. Other threads must have SIGINT and SIGTERM blocked,
// as Weft's own do.
Outcome Supervise(const Supervision& supervision, Console& console);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_SUPERVISOR_H_
