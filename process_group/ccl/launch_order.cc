#include "weft/process_group/ccl/launch_order.h"

#include <map>

#include "absl/base/no_destructor.h"

namespace weft::ccl {

LaunchOrder& LaunchOrder::Of(const Device& device) {
  static absl::NoDestructor<std::mutex> mutex;
  static absl::NoDestructor<std::map<const Device*, LaunchOrder>> orders;
  const std::lock_guard lock(*mutex);
  return (*orders)[&device];
}

void LaunchOrder::Enter(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (reserved_) released_.wait(lock, stop, [&] { return !reserved_; });
  ++collectives_;
}

void LaunchOrder::Leave() {
  const std::lock_guard lock(mutex_);
  --collectives_;
}

std::shared_ptr<void> LaunchOrder::Reserve() {
  const std::lock_guard lock(mutex_);
  if (reserved_ || collectives_ > 0) return nullptr;
  reserved_ = true;
  return {this, [](LaunchOrder* order) {
            const std::lock_guard its(order->mutex_);
            order->reserved_ = false;
            order->released_.notify_all();
          }};
}

}  // namespace weft::ccl
