#include "weft/process_group/ccl/launch_order.h"

#include <map>

#include "absl/base/no_destructor.h"

namespace weft::ccl {

LaunchOrder& LaunchOrder::Of(const Device& device) {
  static Mutex mutex;
  static absl::NoDestructor<std::map<const Device*, LaunchOrder>> orders
      ABSL_GUARDED_BY(mutex);
  const MutexLock lock(mutex);
  return (*orders)[&device];
}

void LaunchOrder::Enter(const std::stop_token& stop) {
  const MutexLock lock(mutex_);
  if (reserved_) {
    released_.wait(mutex_, stop, [&] {
      mutex_.AssertHeld();
      return !reserved_;
    });
  }
  ++collectives_;
}

void LaunchOrder::Leave() {
  const MutexLock lock(mutex_);
  --collectives_;
}

std::shared_ptr<void> LaunchOrder::Reserve() {
  const MutexLock lock(mutex_);
  if (reserved_ || collectives_ > 0) return nullptr;
  reserved_ = true;
  return {this, [](LaunchOrder* order) {
            const MutexLock its(order->mutex_);
            order->reserved_ = false;
            order->released_.notify_all();
          }};
}

}  // namespace weft::ccl
