// Copies one of a rank's output streams to the console, in whole lines.

#ifndef WEFT_TOOLS_LAUNCH_LINE_FORWARDER_H_
#define WEFT_TOOLS_LAUNCH_LINE_FORWARDER_H_

#include <cstddef>
#include <string>
#include <string_view>

#include "weft/base/file_descriptor.h"
#include "weft/tools/launch/console.h"

namespace weft::launch {

class LineForwarder {
 public:
  // A longer line comes out as several, so that memory stays bounded.
  static constexpr size_t kLongestLine = size_t{16} << 20;

  // `pipe` must not block. Lines go to `console`'s descriptor `to`.
  LineForwarder(FileDescriptor pipe, std::string prefix, Console& console,
                int to);

  // What to poll, or -1 once closed.
  int fd() const { return pipe_.get(); }

  // Forwards what the pipe holds. Closes it at its end, and also once nobody
  // reads the console, so that the rank learns of that as it would alone.
  void Forward();

  // Closes the pipe, and ends a last line that has no newline.
  void Close();

 private:
  void Add(std::string_view text);

  FileDescriptor pipe_;
  const std::string prefix_;
  Console& console_;
  const int to_;
  std::string partial_;
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_LINE_FORWARDER_H_
