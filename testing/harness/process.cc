#include "weft/testing/harness/process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace weft::testing {
namespace {

void Require(bool succeeded, const char* call) {
  if (succeeded) return;
  std::perror(call);
  std::abort();
}

}  // namespace

Process Process::Fork(const std::function<int()>& body) noexcept {
  std::fflush(nullptr);  // Or both processes would write what is buffered.
  const pid_t pid = fork();
  Require(pid >= 0, "fork");
  if (pid > 0) return Process(pid);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const int code = body();
  std::fflush(nullptr);
  _exit(code);
}

Process Process::Exec(std::vector<std::string> command, int out, int err) {
  // The child allocates nothing, since another thread may hold the heap's lock.
  command.insert(command.begin(), "env");
  std::vector<char*> words(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  return Fork([&] {
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(out, STDOUT_FILENO);
    dup2(err, STDERR_FILENO);
    execvp(words[0], words.data());
    return 127;
  });
}

Process::Process(Process&& other) noexcept
    : pid_(other.pid_), result_(std::exchange(other.result_, 0)) {}

Process::~Process() {
  if (Running()) Signal(SIGKILL);
  Wait();
}

bool Process::Running() {
  Reap(WNOHANG);
  return !result_;
}

void Process::Signal(int number) const {
  if (!result_) kill(pid_, number);
}

int Process::Wait() {
  Reap(0);
  return *result_;
}

bool Process::WaitForStop() {
  Reap(WUNTRACED);
  return !result_;
}

void Process::Reap(int options) {
  if (result_) return;
  int status = 0;
  const auto reaped = TEMP_FAILURE_RETRY(waitpid(pid_, &status, options));
  if (reaped < 0) {
    result_ = -NSIG;  // This object is a copy in a fork, and has no child.
  } else if (reaped > 0 && !WIFSTOPPED(status)) {
    result_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  }
}

std::shared_ptr<void> MapShared(size_t bytes) {
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  Require(memory != MAP_FAILED, "mmap");
  return {memory, [bytes](void* mapped) { munmap(mapped, bytes); }};
}

}  // namespace weft::testing
