// Descriptors that are waited on together, at a cost that follows how many are
// readable and not how many there are. Not thread-safe.

#ifndef WEFT_TOOLS_LAUNCH_READY_SET_H_
#define WEFT_TOOLS_LAUNCH_READY_SET_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "weft/base/file_descriptor.h"

namespace weft::launch {

class ReadySet {
 public:
  enum class Times : uint8_t { kOnce, kUntilClosed };

  // Has `tag` reported while `fd` is readable. If a fork has a copy of `fd`,
  // that goes on until the copy is closed too.
  absl::Status Add(int fd, size_t tag, Times times);

  // Readable while one of them is. -1 until one has been added.
  int fd() const { return epoll_.get(); }

  // The tags of some that are readable, who take turns. Does not wait.
  std::vector<size_t> TakeSome();

 private:
  FileDescriptor epoll_;
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_READY_SET_H_
