// Keeps the sends of a device in one order with its collectives.
//
// NCCL needs the devices of a job to launch their calls in one order, whichever
// communicators they are on. The program sees to that for collectives, but a
// send is launched when it is matched, which its two ends learn at different
// points among their other calls. So each end first reserves its device's next
// launch, which it can only while no collective is in flight there. The send
// then follows every earlier call on both, and precedes every later one.

#ifndef WEFT_PROCESS_GROUP_CCL_LAUNCH_ORDER_H_
#define WEFT_PROCESS_GROUP_CCL_LAUNCH_ORDER_H_

#include <condition_variable>
#include <memory>
#include <stop_token>

#include "weft/base/mutex.h"
#include "weft/tensor/device.h"

namespace weft::ccl {

// Thread-safe, and never destroyed.
class LaunchOrder {
 public:
  static LaunchOrder& Of(const Device& device);

  // Around a collective, from before its launch until every rank is known to
  // have launched it. Enter waits for a reservation to end, or for `stop`.
  void Enter(const std::stop_token& stop);
  void Leave();

  // Lasts until it is dropped. Null if the device has a collective in flight or
  // another reservation. It does not block.
  std::shared_ptr<void> Reserve();

 private:
  Mutex mutex_;
  std::condition_variable_any released_;
  int collectives_ ABSL_GUARDED_BY(mutex_) = 0;
  bool reserved_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_LAUNCH_ORDER_H_
