// The launcher's standard output and error, shared by many ranks.
//
// Text is queued, and written only when that will not block: a stalled pager
// must not keep the launcher from its ranks or from Ctrl-C. Both streams go
// through one queue, since they are often the same file. Not thread-safe.

#ifndef WEFT_TOOLS_LAUNCH_CONSOLE_H_
#define WEFT_TOOLS_LAUNCH_CONSOLE_H_

#include <array>
#include <csignal>
#include <cstddef>
#include <deque>
#include <string>
#include <string_view>

#include "weft/base/deadline.h"

namespace weft::launch {

class Console {
 public:
  // Ignores SIGPIPE while it lives. Points closed standard descriptors at
  // /dev/null, so make it before anything that could be given their numbers.
  explicit Console(std::string name);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  // Queues whole lines for STDOUT_FILENO or STDERR_FILENO.
  void Write(int fd, std::string lines);

  // Queues a line of the launcher's own for standard error.
  void Say(std::string_view message);

  // Writes until the queue is empty or, if the reader is behind, until
  // `deadline`. The default does not wait.
  void Flush(Deadline deadline = {});

  // The descriptor that Flush is waiting to write to, or -1.
  int blocked_on() const { return queue_.empty() ? -1 : queue_.front().fd; }

  // Whether writers should pause.
  bool full() const { return queued_bytes_ > (size_t{1} << 20); }

  // Whether `fd` is a pipe that nobody reads any more.
  bool abandoned(int fd) const;

 private:
  struct Piece {
    int fd;
    std::string text;
    size_t written = 0;
  };

  void WriteSome(Piece& piece);

  const std::string name_;
  struct sigaction old_sigpipe_ = {};
  std::deque<Piece> queue_;
  size_t queued_bytes_ = 0;
  std::array<int, 3> errors_ = {};  // The last errno of each descriptor.
};

// A timeout for poll() that ends no earlier than `deadline`, or after an hour.
int PollTimeout(Deadline deadline);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_CONSOLE_H_
