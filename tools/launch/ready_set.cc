#include "weft/tools/launch/ready_set.h"

#include <sys/epoll.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace weft::launch {

absl::Status ReadySet::Add(int fd, size_t tag, Times times) {
  if (epoll_.get() < 0) epoll_ = FileDescriptor(epoll_create1(EPOLL_CLOEXEC));
  epoll_event event = {.events = EPOLLIN, .data = {.u64 = tag}};
  if (times == Times::kOnce) event.events |= EPOLLONESHOT;
  if (epoll_.get() < 0 ||
      epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event) != 0) {
    return absl::ErrnoToStatus(errno, "cannot watch a descriptor");
  }
  return absl::OkStatus();
}

std::vector<size_t> ReadySet::TakeSome() {
  std::array<epoll_event, 64> events;
  const int count = epoll_wait(fd(), events.data(), events.size(), 0);
  std::vector<size_t> tags(std::max(count, 0));
  for (size_t i = 0; i < tags.size(); ++i) tags[i] = events[i].data.u64;
  return tags;
}

}  // namespace weft::launch
