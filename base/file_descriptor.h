// Owns a file descriptor, and closes it.

#ifndef WEFT_BASE_FILE_DESCRIPTOR_H_
#define WEFT_BASE_FILE_DESCRIPTOR_H_

#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"

namespace weft {

class FileDescriptor {
 public:
  // Takes the result of a system call. A negative one becomes errno's error.
  static absl::StatusOr<FileDescriptor> Adopt(int fd, std::string_view doing) {
    if (fd < 0) return absl::ErrnoToStatus(errno, doing);
    return FileDescriptor(fd);
  }

  FileDescriptor() = default;
  explicit FileDescriptor(int fd) : fd_(fd) {}
  FileDescriptor(FileDescriptor&& other) noexcept
      : fd_(std::exchange(other.fd_, -1)) {}
  FileDescriptor& operator=(FileDescriptor other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~FileDescriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }

 private:
  int fd_ = -1;
};

}  // namespace weft

#endif  // WEFT_BASE_FILE_DESCRIPTOR_H_
