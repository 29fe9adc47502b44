// Numbers a group's collectives and runs them in that order: a blocking one on
// its caller's thread, an async one on the group's worker.

#ifndef WEFT_PROCESS_GROUP_SEQUENCER_H_
#define WEFT_PROCESS_GROUP_SEQUENCER_H_

#include <condition_variable>
#include <cstdint>
#include <limits>
#include <mutex>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "weft/base/alarm.h"
#include "weft/base/thread.h"
#include "weft/process_group/health.h"
#include "weft/process_group/request.h"
#include "weft/process_group/runner.h"
#include "weft/process_group/work.h"

namespace weft {

// Thread-safe.
class Sequencer {
 public:
  Sequencer(Backend& backend, Health& health, Alarm& alarm,
            SerialExecutor& callbacks);

  Work Submit(const Request& request, bool async, absl::Duration timeout);

  // Waits for every collective so far, and returns how many there were.
  int64_t Drain();

  // Fails any collective past the last one that `rank` took part in.
  void OnFarewell(int rank, int64_t collectives);

  // Returns the running collective if its time is up. Else sets the alarm.
  std::optional<Overdue> FindOverdue();

  Progress progress();

 private:
  struct Ticket {
    int64_t sequence = 0;
    Collective collective = Collective::kBarrier;
    absl::Duration timeout;
  };

  // Waits for the ticket's turn, and runs `body` without the lock.
  absl::Status RunInTurn(std::unique_lock<std::mutex>& lock,
                         const Ticket& ticket,
                         absl::FunctionRef<absl::Status()> body);

  // Has the worker run `body` in the ticket's turn. Needs the lock.
  Work Enqueue(std::unique_lock<std::mutex>& lock, const Ticket& ticket,
               absl::AnyInvocable<absl::Status()> body);

  // Fails the group if the running collective needs a rank that has left.
  void CheckQuorum();

  const int rank_;
  const int size_;
  Health& health_;
  Alarm& alarm_;
  SerialExecutor& callbacks_;
  Runner runner_;

  std::mutex mutex_;
  std::condition_variable turn_;
  int64_t issued_ = 0;
  Progress progress_;
  Ticket running_;  // Meaningful while more have started than finished.
  Deadline deadline_;
  // The rank that left earliest, and its last collective.
  int leaver_ = -1;
  int64_t last_possible_ = std::numeric_limits<int64_t>::max();

  SerialExecutor worker_{"weft-worker"};
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_SEQUENCER_H_
