// A program and everything that it starts, none of which outlives this object
// or this process. subreaper.h says how. Not thread-safe.

#ifndef WEFT_TOOLS_LAUNCH_PROCESS_TREE_H_
#define WEFT_TOOLS_LAUNCH_PROCESS_TREE_H_

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/file_descriptor.h"

namespace weft::launch {

struct Command {
  std::vector<std::string> arguments;  // The first is looked up in PATH.
  std::vector<std::string> environment;
  bool inherits_stdin = false;  // Otherwise it reads /dev/null.
  DescriptorLimits descriptor_limits = GetDescriptorLimits();
};

class ProcessTree {
 public:
  // Returns once the program is running, in a process group of its own. One
  // that does not exist gives NotFound.
  static absl::StatusOr<std::unique_ptr<ProcessTree>> Start(Command command);

  // Kills whatever is left, and waits until it has gone.
  ~ProcessTree();

  pid_t pid() const { return pid_; }

  // Hands over the pipe from STDOUT_FILENO or STDERR_FILENO. It does not block.
  FileDescriptor TakeOutput(int fd);

  // Becomes readable when the program has ended.
  int exit_fd() const { return control_.get(); }

  // Waits for that, and returns its wait status. Call it at most once.
  int ReadExit();

  // Signals the program's process group, if the program is still running.
  void Signal(int number);

  // Starts what the destructor does, so that many trees can die at once.
  void Kill();

 private:
  ProcessTree() = default;

  pid_t subreaper_ = -1;
  pid_t pid_ = -1;
  FileDescriptor control_;
  FileDescriptor stdout_;
  FileDescriptor stderr_;
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_PROCESS_TREE_H_
