// What a transport implements to carry an accelerator's memory without staging
// it. It is attached to a Backend, which goes on carrying call headers and
// host memory.
//
// The rules are those of Backend. The inputs of a call are ready when it is
// made, and it returns once the device has finished.

#ifndef WEFT_PROCESS_GROUP_DEVICE_BACKEND_H_
#define WEFT_PROCESS_GROUP_DEVICE_BACKEND_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "weft/process_group/collectives.h"
#include "weft/tensor/device.h"

namespace weft {

namespace ccl {
class Communicator;
}  // namespace ccl

// Queues collectives on a stream, with no wait for the device or for the peers.
class Launcher {
 public:
  // Calls the collectives, which return once they are queued.
  using Body = absl::FunctionRef<absl::Status(Collectives&)>;

  // Queues `body` behind `ready` and behind all earlier launches: on `stream`,
  // or on the launcher's own if that is null. `ready` may be null too. Returns
  // the event at its end. If that is there, errors are left for Await, and by
  // then `results` hold either the call's results or poison.
  virtual absl::StatusOr<std::shared_ptr<Event>> Launch(
      Stream* stream, std::shared_ptr<Event> ready, Body body,
      Stream::Ranges results) = 0;

  // Returns once the device has let go of the launch's buffers. Each launch is
  // awaited once, in order. It does not use the host's backend.
  virtual absl::Status Await(Event& end) = 0;

 protected:
  ~Launcher() = default;
};

class DeviceBackend : public Collectives {
 public:
  // For people: "nccl".
  virtual std::string name() const = 0;

  virtual Device& device() const = 0;
  virtual std::shared_ptr<ccl::Communicator> communicator() const = 0;

  // Whether the program launches on the communicator too, between calls.
  virtual bool shared() const { return false; }

  // Other reductions go through the host. The same on every rank of a cluster.
  virtual bool CanReduce(DType dtype, ReduceOp op) const = 0;

  // Null if the collectives have steps on the host.
  virtual Launcher* launcher() = 0;

  // Messages between devices. One goes this way only if both ends hold a
  // reservation, which holds up the device's other launches until it is used or
  // dropped. Reserve does not block, and gives null if the device is busy.
  using Reservation = std::shared_ptr<void>;
  virtual bool Reaches(int peer) const = 0;
  virtual Reservation Reserve() = 0;
  virtual absl::Status Send(int peer, Bytes data, Reservation reservation) = 0;
  virtual absl::Status Receive(int peer, MutableBytes data,
                               Reservation reservation) = 0;

  // As Backend's.
  virtual void Abort() = 0;
  virtual void Flush() = 0;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_DEVICE_BACKEND_H_
