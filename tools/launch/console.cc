#include "weft/tools/launch/console.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace weft::launch {

int PollTimeout(Deadline deadline) {
  const absl::Duration left = std::min(TimeUntil(deadline), absl::Hours(1));
  return static_cast<int>(
      absl::ToInt64Milliseconds(absl::Ceil(left, absl::Milliseconds(1))));
}

Console::Console(std::string name) : name_(std::move(name)) {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    // open() gives the lowest free number, which is this one.
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  struct sigaction ignore = {};
  ignore.sa_handler = SIG_IGN;
  sigaction(SIGPIPE, &ignore, &old_sigpipe_);
}

Console::~Console() { sigaction(SIGPIPE, &old_sigpipe_, nullptr); }

void Console::Write(int fd, std::string lines) {
  if (lines.empty()) return;
  queued_bytes_ += lines.size();
  queue_.push_back({fd, std::move(lines)});
}

void Console::Say(std::string_view message) {
  Write(STDERR_FILENO, absl::StrCat(name_, ": ", message, "\n"));
}

bool Console::abandoned(int fd) const { return errors_[fd] == EPIPE; }

void Console::Flush(Deadline deadline) {
  while (!queue_.empty()) {
    Piece& piece = queue_.front();
    pollfd out = {.fd = piece.fd, .events = POLLOUT};
    if (poll(&out, 1, PollTimeout(deadline)) > 0) {
      WriteSome(piece);
    } else if (HasPassed(deadline)) {
      return;
    }
    if (piece.written == piece.text.size()) {
      queued_bytes_ -= piece.text.size();
      queue_.pop_front();
    }
  }
}

void Console::WriteSome(Piece& piece) {
  // A pipe that polls as writable takes PIPE_BUF bytes at once. Stopping at the
  // end of a line keeps it whole if other programs write to that pipe too.
  std::string_view chunk =
      std::string_view(piece.text).substr(piece.written, PIPE_BUF);
  if (const size_t end = chunk.rfind('\n'); end != std::string_view::npos) {
    chunk = chunk.substr(0, end + 1);
  }
  if (const ssize_t size = write(piece.fd, chunk.data(), chunk.size());
      size >= 0) {
    piece.written += size;
    return;
  }
  const int error = errno;
  if (error == EINTR || error == EAGAIN) return;
  // A full disk is no reason to end a job.
  piece.written = piece.text.size();
  if (std::exchange(errors_[piece.fd], error) != error && error != EPIPE &&
      piece.fd == STDOUT_FILENO) {
    Say(absl::StrCat("standard output is being lost: ", std::strerror(error)));
  }
}

}  // namespace weft::launch
