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
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/deadline.h"
#include "weft/tools/launch/line_forwarder.h"
#include "weft/tools/launch/notices.h"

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
      if (Running().empty()) KillWithin(kTimeToExit);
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
    }
  }

  std::vector<int> Running() const {
    std::vector<int> numbers;
    for (const Rank& rank : ranks_) {
      if (rank.running) numbers.push_back(rank.number);
    }
    return numbers;
  }

  bool Finished() const {
    return HasPassed(kill_at_) ||
           std::ranges::none_of(ranks_, [](const Rank& rank) {
             return rank.running || rank.outputs[0].fd() >= 0 ||
                    rank.outputs[1].fd() >= 0;
           });
  }

  // Waits until something happens or a deadline passes.
  void HandleEvents() {
    const FailureInbox* inbox = outcome_.failure ? nullptr : supervision_.inbox;
    Notices* const evicted =
        supervision_.keep_going ? supervision_.notices : nullptr;
    std::vector<pollfd> fds = {
        {interrupts_.fd(), POLLIN, 0},
        {console_.blocked_on(), POLLOUT, 0},
        {evicted != nullptr ? evicted->fd() : -1, POLLIN, 0},
        {inbox != nullptr ? inbox->fd() : -1, POLLIN, 0}};
    const size_t first_of_ranks = fds.size();
    for (const Rank& rank : ranks_) {
      for (const LineForwarder& output : rank.outputs) {
        fds.push_back({console_.full() ? -1 : output.fd(), POLLIN, 0});
      }
      fds.push_back({rank.running ? rank.tree->exit_fd() : -1, POLLIN, 0});
    }
    poll(fds.data(), fds.size(), PollTimeout(std::min(signal_at_, kill_at_)));

    HandleInterrupts();
    if (inbox != nullptr) {
      if (const std::optional<Failure> failure = inbox->Get()) Fail(*failure);
    }
    if (evicted != nullptr) KillEvicted();
    const pollfd* ready = fds.data() + first_of_ranks;
    for (Rank& rank : ranks_) {
      for (LineForwarder& output : rank.outputs) {
        if (ready++->revents != 0) output.Forward();
      }
      if (ready++->revents != 0) HandleExit(rank);
    }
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
      const auto rank = std::ranges::find(ranks_, number, &Rank::number);
      if (rank == ranks_.end() || !rank->running) continue;
      console_.Say(absl::StrCat("the others have given up on rank ", number));
      rank->tree->Signal(SIGKILL);
    }
  }

  void HandleExit(Rank& rank) {
    const int status = rank.tree->ReadExit();
    rank.running = false;
    // Its last words come before the news of its end.
    for (LineForwarder& output : rank.outputs) output.Forward();
    if (status == 0) outcome_.succeeded = true;
    // The launcher sends SIGKILL only when it has stopped watching.
    const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    if (status == 0 || (asked_to_end_ && !killed)) return;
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
    } else if (!Running().empty()) {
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
