#include "weft/base/fork.h"

#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <vector>

#include "weft/base/mutex.h"

namespace weft {
namespace {

struct Registry {
  Mutex mutex;                                    // Held across fork().
  std::vector<bool> open ABSL_GUARDED_BY(mutex);  // By descriptor.
};

Registry& GetRegistry();

// The three handlers pass the lock between them, which the analysis cannot see.
void LockBeforeFork() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  GetRegistry().mutex.lock();
}

void UnlockInParent() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  GetRegistry().mutex.unlock();
}

void CloseAllInChild() ABSL_NO_THREAD_SAFETY_ANALYSIS {
  Registry& registry = GetRegistry();
  for (size_t fd = 0; fd < registry.open.size(); ++fd) {
    if (registry.open[fd]) close(static_cast<int>(fd));
  }
  registry.open.clear();
  ++ForkDetector::forks;
  registry.mutex.unlock();
}

Registry& GetRegistry() {
  static Registry* const registry = [] {
    pthread_atfork(LockBeforeFork, UnlockInParent, CloseAllInChild);
    return new Registry;
  }();
  return *registry;
}

}  // namespace

ForkDetector::ForkDetector() : generation_(forks) {
  GetRegistry();  // Which has forks counted from now on.
}

CloseOnForkDescriptor CloseOnForkDescriptor::Open(
    absl::FunctionRef<int()> open) {
  CloseOnForkDescriptor result;
  Registry& registry = GetRegistry();
  MutexLock lock(registry.mutex);
  result.fd_ = open();
  const int error = errno;
  if (result.fd_ >= 0) {
    const auto index = static_cast<size_t>(result.fd_);
    if (index >= registry.open.size()) registry.open.resize(index + 1);
    registry.open[index] = true;
  }
  lock.Unlock();
  errno = error;
  return result;
}

CloseOnForkDescriptor& CloseOnForkDescriptor::operator=(
    CloseOnForkDescriptor&& other) noexcept {
  Close();
  fd_ = std::exchange(other.fd_, -1);
  origin_ = other.origin_;
  return *this;
}

void CloseOnForkDescriptor::Close() {
  if (get() < 0) return;
  Registry& registry = GetRegistry();
  const MutexLock lock(registry.mutex);
  registry.open[fd_] = false;
  close(std::exchange(fd_, -1));
}

}  // namespace weft
