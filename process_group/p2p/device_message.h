// One end of a matched message whose tensor is on an accelerator.
//
// It waits until the caller's stream has reached the call. Then the data goes
// through host memory, a chunk at a time, and the other end cannot tell it from
// a host tensor's. Or it goes direct, by the vendor's library, if both ends can
// reserve their devices (see ccl/launch_order.h):
//
//   sender                               receiver
//   "reserved", once it has its own  ->  tries to reserve its device
//                                    <-  "reserved", or "busy"
//   launches; "sent"                 ->  launches
//
// The sender tries again for about as long as staging would take, and then says
// "staged".

#ifndef WEFT_PROCESS_GROUP_P2P_DEVICE_MESSAGE_H_
#define WEFT_PROCESS_GROUP_P2P_DEVICE_MESSAGE_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "weft/process_group/core/group_parts.h"
#include "weft/tensor/tensor.h"

namespace weft {

// Whether the device backend can carry `tensor` to or from `peer`, and that is
// worth the reservations' round trip.
bool CanGoDirect(const Backend& backend, const Tensor& tensor, int peer);

struct DeviceMessage {
  const Tensor& tensor;
  Event& ready;
  int peer = 0;
  bool is_send = false;
  bool direct = false;                 // Both ends have said that it can be.
  const std::byte* arrived = nullptr;  // All the data, if it was eager.
};

// The way to the other end. These fail once the group has.
class MessageSteps {
 public:
  // Sends or receives the message's next bytes. A receiver's first call tells
  // the sender that it is ready, and may be empty.
  virtual absl::Status Move(MutableBytes host) = 0;
  virtual absl::Status Signal(uint64_t value) = 0;
  virtual absl::StatusOr<uint64_t> AwaitSignal() = 0;

 protected:
  ~MessageSteps() = default;
};

// For a task of the engine.
absl::Status RunDeviceMessage(const GroupParts& group,
                              const DeviceMessage& message,
                              MessageSteps& steps);

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_DEVICE_MESSAGE_H_
