#include "weft/tools/launch/line_forwarder.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::launch {

LineForwarder::LineForwarder(FileDescriptor pipe, std::string prefix,
                             Console& console, int to)
    : pipe_(std::move(pipe)),
      prefix_(std::move(prefix)),
      console_(console),
      to_(to) {}

void LineForwarder::Forward() {
  if (fd() < 0) return;
  int available = 0;
  ioctl(fd(), FIONREAD, &available);
  // Only a read of at least a byte tells an empty pipe from a finished one.
  std::string text(std::max(available, 1), '\0');
  const ssize_t size = read(fd(), text.data(), text.size());
  if (size > 0) Add(std::string_view(text).substr(0, size));
  if (size == 0 || console_.abandoned(to_)) Close();
}

void LineForwarder::Close() {
  if (!partial_.empty()) Add("\n");
  pipe_ = FileDescriptor();
}

void LineForwarder::Add(std::string_view text) {
  std::string lines;
  while (!text.empty()) {
    const size_t length = std::min(
        {text.find('\n'), text.size(), kLongestLine - partial_.size()});
    partial_.append(text.substr(0, length));
    text.remove_prefix(length);
    if (text.empty()) break;
    if (text.front() == '\n') text.remove_prefix(1);
    absl::StrAppend(&lines, prefix_, partial_, "\n");
    partial_.clear();
  }
  console_.Write(to_, std::move(lines));
}

}  // namespace weft::launch
