#include "weft/tools/launch/supervisor.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/tools/launch/line_forwarder.h"
#include "weft/tools/launch/notices.h"
#include "weft/tools/launch/ready_set.h"

namespace weft::launch {
namespace {

// From the signal that asks the ranks to end, to SIGKILL. It is also how long
// whatever a finished rank left behind, such as a `tee`, may go on writing.
constexpr absl::Duration kTimeToExit = absl::Seconds(1);

// As in a shell.
constexpr int kCannotExecute = 126;
constexpr int kNotFound = 127;
constexpr int kSignalBase = 128;

std::string DescribeSignal(int number) {
  return absl::StrCat("signal ", number, " (", strsignal(number), ")");
}

// `status` is the wait status of a rank that has not succeeded.
Failure DescribeEnd(std::string_view who, int status) {
  if (!WIFSIGNALED(status)) {
    return {
        .message = absl::StrCat(who, " exited with code ", WEXITSTATUS(status)),
        .exit_code = WEXITSTATUS(status),
        .cause = Cause::kReaction};
  }
  const int number = WTERMSIG(status);
  return {
      .message = absl::StrCat(who, " was killed by ", DescribeSignal(number)),
      .exit_code = kSignalBase + number,
      .cause = number == SIGABRT || number == SIGPIPE ? Cause::kReaction
                                                      : Cause::kDeath};
}

struct Rank {
  int number;
  std::unique_ptr<ProcessTree> tree;
  std::array<LineForwarder, 2> outputs;
  bool running = true;
};

class Supervisor {
 public:
  Supervisor(const Supervision& supervision, Console& console)
      : supervision_(supervision), console_(console) {}

  Outcome Run() {
    StartRanks();
    while (!Finished()) {
      HandleEvents();
      console_.Flush();
      if (HasPassed(signal_at_)) AskToEnd(SIGTERM);
      if (running_ == 0) KillWithin(kTimeToExit);
    }
    KillRanks();
    if (!outcome_.failure) outcome_.failure = survived_;
    outcome_.last_attempt =
        outcome_.interrupted || ranks_.size() < supervision_.commands.size();
    return outcome_;
  }

 private:
  void StartRanks() {
    if (interrupts_.fd() < 0) {
      Fail({absl::StrCat("cannot watch for signals: ", std::strerror(errno))});
    }
    for (const Command& command : supervision_.commands) {
      HandleInterrupts();
      if (outcome_.failure) return;
      const int number =
          supervision_.first_rank + static_cast<int>(ranks_.size());
      auto tree = ProcessTree::Start(command);
      if (!tree.ok()) {
        Fail({absl::StrCat("rank ", number, ": ", tree.status().message()),
              absl::IsNotFound(tree.status()) ? kNotFound : kCannotExecute});
        return AskToEnd(SIGTERM);
      }
      const std::string prefix = absl::StrCat("[", number, "] ");
      const auto forward = [&](int fd, bool prefixed) {
        return LineForwarder((*tree)->TakeOutput(fd), prefixed ? prefix : "",
                             console_, fd);
      };
      std::array outputs = {forward(STDOUT_FILENO, supervision_.prefix_stdout),
                            forward(STDERR_FILENO, true)};
      ranks_.push_back({number, *std::move(tree), std::move(outputs)});
      ++running_;
      open_outputs_ += 2;
      if (const absl::Status status = WatchLastRank(); !status.ok()) {
        Fail({absl::StrCat("rank ", number, ": ", status.message())});
        return AskToEnd(SIGTERM);
      }
    }
  }

  absl::Status WatchLastRank() {
    const size_t index = ranks_.size() - 1;
    const Rank& rank = ranks_.back();
    for (const size_t stream : {0, 1}) {
      WEFT_RETURN_IF_ERROR(outputs_.Add(rank.outputs[stream].fd(),
                                        2 * index + stream,
                                        ReadySet::Times::kUntilClosed));
    }
    return exits_.Add(rank.tree->exit_fd(), index, ReadySet::Times::kOnce);
  }

  std::vector<int> Running() const {
    std::vector<int> numbers;
    for (const Rank& rank : ranks_) {
      if (rank.running) numbers.push_back(rank.number);
    }
    return numbers;
  }

  bool Finished() const {
    return HasPassed(kill_at_) || (running_ == 0 && open_outputs_ == 0);
  }

  // Waits until something happens or a deadline passes.
  void HandleEvents() {
    const FailureInbox* inbox = outcome_.failure ? nullptr : supervision_.inbox;
    Notices* const evicted =
        supervision_.keep_going ? supervision_.notices : nullptr;
    std::array fds = {
        pollfd{console_.full() ? -1 : outputs_.fd(), POLLIN, 0},
        pollfd{exits_.fd(), POLLIN, 0},
        pollfd{interrupts_.fd(), POLLIN, 0},
        pollfd{console_.blocked_on(), POLLOUT, 0},
        pollfd{evicted != nullptr ? evicted->fd() : -1, POLLIN, 0},
        pollfd{inbox != nullptr ? inbox->fd() : -1, POLLIN, 0}};
    poll(fds.data(), fds.size(), PollTimeout(std::min(signal_at_, kill_at_)));

    HandleInterrupts();
    if (inbox != nullptr) {
      if (const std::optional<Failure> failure = inbox->Get()) Fail(*failure);
    }
    if (evicted != nullptr) KillEvicted();
    if (fds[0].revents != 0) {
      for (const size_t tag : outputs_.TakeSome()) {
        Forward(ranks_[tag / 2].outputs[tag % 2]);
      }
    }
    // All of them, so that none that has ended is then asked to.
    for (std::vector<size_t> ended; !(ended = exits_.TakeSome()).empty();) {
      for (const size_t index : ended) HandleExit(ranks_[index]);
    }
  }

  void Forward(LineForwarder& output) {
    if (output.fd() < 0) return;
    output.Forward();
    if (output.fd() < 0) --open_outputs_;
  }

  void HandleInterrupts() {
    while (const std::optional<Failure> interrupt = interrupts_.Take()) {
      if (outcome_.interrupted) KillWithin(absl::ZeroDuration());
      Fail(*interrupt);
      outcome_.interrupted = true;
      AskToEnd(interrupt->interrupt);
    }
  }

  void KillEvicted() {
    for (const int number : supervision_.notices->TakeEvicted()) {
      const int64_t index = int64_t{number} - supervision_.first_rank;
      if (index < 0 || index >= std::ssize(ranks_) || !ranks_[index].running) {
        continue;
      }
      console_.Say(absl::StrCat("the others have given up on rank ", number));
      ranks_[index].tree->Signal(SIGKILL);
    }
  }

  void HandleExit(Rank& rank) {
    const int status = rank.tree->ReadExit();
    rank.running = false;
    --running_;
    // Its last words come before the news of its end.
    for (LineForwarder& output : rank.outputs) Forward(output);
    if (status == 0) outcome_.succeeded = true;
    // The launcher sends SIGKILL only when it has stopped watching.
    const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (status == 0 || (asked_to_end_ && !killed)) return;
    // Nothing replaces such a failure, so the store need not be asked.
    if (outcome_.failure && outcome_.failure->cause != Cause::kReaction) return;
    Failure failure = DescribeEnd(
        absl::StrCat("rank ", rank.number, " (pid ", rank.tree->pid(), ")"),
        status);
    if (supervision_.notices != nullptr) {
      failure.leaving = supervision_.notices->PlaceInLeaving(rank.number);
    }
    if (!supervision_.keep_going) return Fail(failure);
    if (outcome_.failure) return;
    console_.Say(absl::StrCat(failure.message, "; the others go on"));
    std::optional<Failure>& first =
        WIFSIGNALED(status) ? outcome_.death : survived_;
    if (!first || failure.LeftBefore(*first)) first = failure;
  }

  void Fail(const Failure& failure) {
    const bool is_first = !outcome_.failure;
    if (!is_first && !failure.Replaces(*outcome_.failure)) return;
    outcome_.failure = failure;
    if (supervision_.on_failure) supervision_.on_failure(failure);
    if (!is_first) return;
    if (failure.interrupt != 0) {
      outcome_.interrupted = true;
      AskToEnd(failure.interrupt);
    } else if (running_ > 0) {
      console_.Say(absl::StrCat(failure.message, "; ending the job"));
      signal_at_ = DeadlineAfter(supervision_.grace);
    }
  }

  void AskToEnd(int number) {
    if (std::exchange(asked_to_end_, true)) return;
    for (const Rank& rank : ranks_) rank.tree->Signal(number);
    signal_at_ = Deadline::max();
    KillWithin(kTimeToExit);
  }

  void KillWithin(absl::Duration time) {
    kill_at_ = std::min(kill_at_, DeadlineAfter(time));
  }

  void KillRanks() {
    const std::vector<int> running = Running();
    for (const Rank& rank : ranks_) rank.tree->Kill();
    for (Rank& rank : ranks_) {
      rank.tree.reset();
      for (LineForwarder& output : rank.outputs) {
        output.Forward();
        output.Close();
      }
    }
    if (!running.empty()) {
      console_.Say(absl::StrCat("killed rank", running.size() > 1 ? "s " : " ",
                                absl::StrJoin(running, ", "),
                                ", which did not end when asked"));
    }
  }

  const Supervision& supervision_;
  Console& console_;
  const Interrupts interrupts_;
  std::vector<Rank> ranks_;
  ReadySet outputs_;  // Tagged with twice the rank's index, plus the stream's.
  ReadySet exits_;    // Tagged with the rank's index.
  int running_ = 0;
  int open_outputs_ = 0;
  Outcome outcome_;
  std::optional<Failure> survived_;  // The first bad exit code, if keep_going.
  bool asked_to_end_ = false;
  Deadline signal_at_ = Deadline::max();
  Deadline kill_at_ = Deadline::max();
};

}  // namespace

Interrupts::Interrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, &old_mask_);
  fd_ = FileDescriptor(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
}

Interrupts::~Interrupts() { pthread_sigmask(SIG_SETMASK, &old_mask_, nullptr); }

std::optional<Failure> Interrupts::Take() const {
  signalfd_siginfo info;
  if (read(fd(), &info, sizeof(info)) <= 0) return std::nullopt;
  const auto number = static_cast<int>(info.ssi_signo);
  return Failure{absl::StrCat("interrupted by ", DescribeSignal(number)),
                 kSignalBase + number, number};
}

FailureInbox::FailureInbox(FileDescriptor event) : event_(std::move(event)) {}

void FailureInbox::Post(const Failure& failure) {
  const MutexLock lock(mutex_);
  if (failure_) return;
  failure_ = failure;
  eventfd_write(fd(), 1);
}

std::optional<Failure> FailureInbox::Get() const {
  const MutexLock lock(mutex_);
  return failure_;
}

Outcome Supervise(const Supervision& supervision, Console& console) {
  return Supervisor(supervision, console).Run();
}

}  // namespace weft::launch
