// A child process of a test or a benchmark: a fork of this one, or a program.
//
//   Process child = Process::Fork([] { return 3; });
//   child.Wait();  // 3
//
// The child is killed when this object is destroyed, and when the thread that
// started it ends. Not thread-safe.

#ifndef WEFT_TESTING_HARNESS_PROCESS_H_
#define WEFT_TESTING_HARNESS_PROCESS_H_

#include <sys/types.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace weft::testing {

class Process {
 public:
  // The child exits with what `body` returns, and runs no exit handlers. Both
  // ways of starting abort if the system has no process to give.
  static Process Fork(const std::function<int()>& body) noexcept;

  // Runs `command` through env(1), so it may start with that program's options
  // and with NAME=value. It reads /dev/null, and writes to the descriptors
  // `out` and `err`. A program that is missing exits with 127.
  static Process Exec(std::vector<std::string> command, int out = 1,
                      int err = 2);

  Process(Process&& other) noexcept;
  ~Process();

  pid_t pid() const { return pid_; }

  bool Running();

  // Does nothing once the child has been seen to end, since its pid may then be
  // another's.
  void Signal(int number) const;

  // Waits for the child to end. Returns its exit code, or minus the signal.
  int Wait();

  // Waits for the child to stop or to end, and returns whether it stopped.
  bool WaitForStop();

 private:
  explicit Process(pid_t pid) : pid_(pid) {}

  // Calls waitpid with these options, and records an end.
  void Reap(int options);

  pid_t pid_;
  std::optional<int> result_;
};

// Zeroed memory that this process shares with the forks that it makes later.
std::shared_ptr<void> MapShared(size_t bytes);

// The first of `count` new objects in such memory. No destructor runs.
template <typename T>
std::shared_ptr<T> MakeShared(size_t count = 1) {
  auto first = std::static_pointer_cast<T>(MapShared(count * sizeof(T)));
  std::uninitialized_value_construct_n(first.get(), count);
  return first;
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_PROCESS_H_
