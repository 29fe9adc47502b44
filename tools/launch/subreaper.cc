#include "weft/tools/launch/subreaper.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstddef>
#include <cstring>
#include <string_view>

namespace weft::launch {
namespace {

// Sanitizers hook _exit, and would wait there for threads that fork left out.
[[noreturn]] void Exit(int code) {
  while (true) syscall(SYS_exit_group, code);
}

void Report(const SubreaperSetup& setup, StartReport report) {
  if (write(setup.started, &report, sizeof(report)) < 0 || report.error != 0) {
    Exit(1);
  }
}

// The number that `text` starts with, or -1.
int LeadingNumber(std::string_view text) {
  int number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

// Calls visit(directory, number) for the entries of `path` that are numbers.
// opendir would allocate.
template <typename Visit>
void ForEachNumbered(const char* path, Visit visit) {
  const int directory = open(path, O_RDONLY | O_DIRECTORY);
  char entries[4096] = {};
  ssize_t size = 0;
  while ((size = syscall(SYS_getdents64, directory, entries, sizeof(entries))) >
         0) {
    decltype(dirent64::d_reclen) length = 0;
    for (const char* at = entries; at < entries + size; at += length) {
      std::memcpy(&length, at + offsetof(dirent64, d_reclen), sizeof(length));
      const int number = LeadingNumber(at + offsetof(dirent64, d_name));
      if (number >= 0) visit(directory, number);
    }
  }
  close(directory);
}

// -1 if the process has gone.
pid_t ParentOf(int proc, pid_t pid) {
  char path[32] = {};
  std::memcpy(std::to_chars(path, path + 16, pid).ptr, "/stat",
              sizeof("/stat"));
  const int file = openat(proc, path, O_RDONLY);
  if (file < 0) return -1;
  char buffer[256];
  const ssize_t size = read(file, buffer, sizeof(buffer));
  close(file);
  // "pid (name) S parent ...", where the name may hold anything.
  const std::string_view stat(buffer, size < 0 ? 0 : size);
  const size_t name_end = stat.rfind(')');
  if (name_end == std::string_view::npos || name_end + 4 > stat.size()) {
    return -1;
  }
  return LeadingNumber(stat.substr(name_end + 4));
}

// Calls visit(pid) for this process's children, or for the first several
// hundred. Only a kernel that does not list them has every process looked at.
template <typename Visit>
void ForEachChild(Visit visit) {
  const int file = open("/proc/thread-self/children", O_RDONLY);
  if (file < 0) {
    const pid_t self = getpid();
    return ForEachNumbered("/proc", [&](int proc, pid_t pid) {
      if (ParentOf(proc, pid) == self) visit(pid);
    });
  }
  char buffer[4096];
  const ssize_t size = read(file, buffer, sizeof(buffer));
  close(file);
  // A space follows each, so one that the buffer has cut short is left out.
  std::string_view list(buffer, size < 0 ? 0 : size);
  for (size_t end = 0; (end = list.find(' ')) != std::string_view::npos;) {
    if (const pid_t pid = LeadingNumber(list); pid > 0) visit(pid);
    list.remove_prefix(end + 1);
  }
}

// Each child that dies hands its own children to this process. Only children
// are signalled, and their pids cannot be reused until they are reaped here.
void KillDescendants() {
  while (true) {
    pid_t reaped = 0;
    while ((reaped = waitpid(-1, nullptr, WNOHANG)) > 0) {
    }
    if (reaped < 0) return;
    bool killed = false;
    ForEachChild([&](pid_t pid) { killed |= kill(pid, SIGKILL) == 0; });
    if (!killed) return;  // Those that remain run as another user.
    waitpid(-1, nullptr, 0);
  }
}

// The launcher has several descriptors for each earlier rank, and Linux 5.9 can
// close them without naming each. One must be free, for an older kernel's sake.
void CloseAllBut(int one, int other) {
  constexpr int kCloseRange = 436;  // Older headers lack SYS_close_range.
  const auto close_between = [](unsigned first, unsigned end) {
    return first == end || syscall(kCloseRange, first, end - 1, 0) == 0;
  };
  const auto [low, high] = std::minmax(one, other);
  if (close_between(0, low) && close_between(low + 1, high) &&
      close_between(high + 1, ~0U)) {
    return;
  }
  ForEachNumbered("/proc/self/fd", [&](int directory, int fd) {
    if (fd != directory && fd != one && fd != other) close(fd);
  });
}

[[noreturn]] void BecomeRank(const SubreaperSetup& setup, pid_t subreaper) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != subreaper) Exit(1);
  setpgid(0, 0);
  for (int fd = 0; fd < 3; ++fd) dup2(setup.streams[fd], fd);
  SetDescriptorLimits(setup.descriptor_limits);
  // Outside the foreground group, reading one's controlling terminal stops the
  // process. Reading any other terminal does not.
  ioctl(STDIN_FILENO, TIOCNOTTY);

  for (const int number : {SIGINT, SIGTERM, SIGPIPE}) signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);

  Report(setup, {getpid(), 0});
  execvpe(setup.arguments[0], setup.arguments, setup.environment);
  Report(setup, {getpid(), errno});
  Exit(1);
}

// Returns once the launcher has closed its end.
void Serve(int control, int child_signals, pid_t rank) {
  bool running = true;
  while (true) {
    pollfd fds[] = {{control, POLLIN, 0}, {child_signals, POLLIN, 0}};
    if (poll(fds, 2, -1) < 0) continue;
    if (signalfd_siginfo info;
        fds[1].revents != 0 && read(child_signals, &info, sizeof(info)) > 0) {
      int status = 0;
      for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (running && pid == rank) {
          running = false;
          send(control, &status, sizeof(status), MSG_NOSIGNAL);
        }
      }
    }
    if (fds[0].revents != 0) {
      int number = 0;
      if (recv(control, &number, sizeof(number), 0) <= 0) return;
      if (running) kill(-rank, number);
    }
  }
}

}  // namespace

void BecomeSubreaper(const SubreaperSetup& setup) {
  // What is aimed at the launcher's group or name must not hit its subreapers.
  sigset_t signals;
  sigfillset(&signals);
  sigprocmask(SIG_SETMASK, &signals, nullptr);
  setpgid(0, 0);
  prctl(PR_SET_NAME, "weft_keeper");

  signal(SIGCHLD, SIG_DFL);
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  const int child_signals = signalfd(-1, &signals, SFD_CLOEXEC);
  if (child_signals < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) {
    Report(setup, {0, errno});
  }

  const pid_t subreaper = getpid();
  const pid_t rank = fork();
  if (rank < 0) Report(setup, {0, errno});
  if (rank == 0) BecomeRank(setup, subreaper);

  // A copy of the launcher's end of any socket would hide the launcher's death.
  close(setup.started);
  CloseAllBut(setup.control, child_signals);
  Serve(setup.control, child_signals, rank);
  KillDescendants();
  Exit(0);
}

}  // namespace weft::launch
