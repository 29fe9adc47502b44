#include "weft/tools/launch/process_tree.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "weft/tools/launch/subreaper.h"

namespace weft::launch {
namespace {

std::vector<char*> NullTerminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

bool MakePipe(FileDescriptor& reader, FileDescriptor& writer) {
  int fds[2];
  if (pipe2(fds, O_CLOEXEC) != 0) return false;
  reader = FileDescriptor(fds[0]);
  writer = FileDescriptor(fds[1]);
  return true;
}

bool MakeSockets(FileDescriptor& one, FileDescriptor& other) {
  int fds[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, fds) != 0) {
    return false;
  }
  one = FileDescriptor(fds[0]);
  other = FileDescriptor(fds[1]);
  return true;
}

std::string_view Advice(const std::string& program, int error) {
  if (error == EACCES) return "; it must be a file, and executable (chmod +x)";
  if (error == EMFILE)
    return "; raise the hard `ulimit -n`, or run fewer ranks";
  if (error != ENOENT) return "";
  const bool exists = access(program.c_str(), F_OK) == 0;
  if (!absl::StrContains(program, '/')) {
    return exists ? " in PATH; put ./ before a program in this directory"
                  : " in PATH";
  }
  return exists ? "; the file exists, so check the interpreter on its #! line, "
                  "and that the line does not end in CRLF"
                : "";
}

absl::Status CannotStart(const std::string& program, int error) {
  return {absl::ErrnoToStatusCode(error),
          absl::StrCat("cannot start \"", program, "\": ", std::strerror(error),
                       Advice(program, error))};
}

}  // namespace

absl::StatusOr<std::unique_ptr<ProcessTree>> ProcessTree::Start(
    Command command) {
  const std::string& program = command.arguments.front();
  const std::vector<char*> arguments = NullTerminated(command.arguments);
  const std::vector<char*> environment = NullTerminated(command.environment);
  std::unique_ptr<ProcessTree> tree(new ProcessTree);
  FileDescriptor reports;
  {
    const FileDescriptor null(open("/dev/null", O_RDONLY | O_CLOEXEC));
    FileDescriptor out, err, started, control;
    if (null.get() < 0 || !MakePipe(tree->stdout_, out) ||
        !MakePipe(tree->stderr_, err) || !MakePipe(reports, started) ||
        !MakeSockets(tree->control_, control)) {
      return CannotStart(program, errno);
    }
    tree->subreaper_ = fork();
    if (tree->subreaper_ < 0) return CannotStart(program, errno);
    if (tree->subreaper_ == 0) {
      const int in = command.inherits_stdin ? STDIN_FILENO : null.get();
      BecomeSubreaper({.arguments = arguments.data(),
                       .environment = environment.data(),
                       .streams = {in, out.get(), err.get()},
                       .descriptor_limits = command.descriptor_limits,
                       .started = started.get(),
                       .control = control.get()});
    }
  }

  StartReport report = {.error = ECHILD};
  while (TEMP_FAILURE_RETRY(read(reports.get(), &report, sizeof(report))) > 0) {
  }
  if (report.error != 0) return CannotStart(program, report.error);
  tree->pid_ = report.pid;
  return tree;
}

ProcessTree::~ProcessTree() {
  if (subreaper_ < 0) return;
  Kill();
  TEMP_FAILURE_RETRY(waitpid(subreaper_, nullptr, 0));
}

FileDescriptor ProcessTree::TakeOutput(int fd) {
  FileDescriptor pipe = std::move(fd == STDOUT_FILENO ? stdout_ : stderr_);
  fcntl(pipe.get(), F_SETFL, O_NONBLOCK);
  return pipe;
}

int ProcessTree::ReadExit() {
  int status = 0;
  if (TEMP_FAILURE_RETRY(recv(exit_fd(), &status, sizeof(status), 0)) > 0) {
    return status;
  }
  // Someone killed the subreaper, and with it the program.
  kill(-pid_, SIGKILL);
  return W_EXITCODE(0, SIGKILL);
}

void ProcessTree::Signal(int number) {
  send(control_.get(), &number, sizeof(number), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void ProcessTree::Kill() { shutdown(control_.get(), SHUT_WR); }

}  // namespace weft::launch
