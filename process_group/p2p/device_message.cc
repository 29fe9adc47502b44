#include "weft/process_group/p2p/device_message.h"

#include <optional>
#include <utility>

#include "weft/base/status_macros.h"
#include "weft/process_group/device_backend.h"
#include "weft/tensor/device/staging_buffer.h"

namespace weft {
namespace {

constexpr size_t kChunkSize = 4 << 20;

// Between two tries for a reservation, and about what staging moves meanwhile.
constexpr absl::Duration kPause = absl::Microseconds(200);
constexpr size_t kStagedPerPause = 1 << 20;

enum Signal : uint8_t { kReserved, kBusy, kSent, kStaged };

class Transfer {
 public:
  Transfer(const GroupParts& group, const DeviceMessage& message,
           MessageSteps& steps)
      : group_(group), message_(message), steps_(steps) {}

  absl::Status Run() {
    absl::StatusOr<bool> ready = false;
    group_.engine.Await(
        [&] {
          ready = message_.ready.Reached();
          return ready.value_or(true) || group_.errors.failed();
        },
        {.polled = true});
    WEFT_RETURN_IF_ERROR(ready.status());
    if (!*ready) return BackendAborted();
    if (message_.arrived != nullptr) {
      return Block([&] {
        return device_.Copy(message_.arrived, data_.data(), data_.size());
      });
    }
    if (message_.direct) {
      WEFT_ASSIGN_OR_RETURN(const bool done,
                            message_.is_send ? SendDirect() : ReceiveDirect());
      if (done) return absl::OkStatus();
    }
    for (size_t offset = 0; offset < data_.size(); offset += kChunkSize) {
      WEFT_RETURN_IF_ERROR(Stage(data_.subspan(offset, kChunkSize)));
    }
    return absl::OkStatus();
  }

 private:
  // Any call on a device may wait for it.
  absl::Status Block(absl::FunctionRef<absl::Status()> call) {
    return group_.engine.RunBlocking(call);
  }

  absl::Status Stage(MutableBytes chunk) {
    StagingBuffer buffer;
    absl::Status status = Block([&]() -> absl::Status {
      WEFT_ASSIGN_OR_RETURN(buffer, StagingBuffer::Take(device_, chunk.size()));
      if (message_.is_send) buffer.Copy(chunk, buffer.bytes().data());
      return buffer.Finish();
    });
    if (status.ok()) status = steps_.Move(buffer.bytes());
    status.Update(Block([&] {
      StagingBuffer last = std::move(buffer);
      if (!status.ok() || message_.is_send) return absl::OkStatus();
      last.Copy(last.bytes(), chunk.data());
      return last.Finish();
    }));
    return status;
  }

  // These return false if the message is to be staged after all.

  absl::StatusOr<bool> SendDirect() {
    for (size_t tried = 0; tried <= data_.size(); tried += kStagedPerPause) {
      if (tried > 0) {
        // Two messages that cross refuse each other, so one must be back first.
        const bool first = group_.backend.rank() < message_.peer;
        group_.engine.Await(
            [] { return false; },
            {.deadline = DeadlineAfter(first ? kPause / 4 : kPause)});
      }
      DeviceBackend::Reservation reservation = carrier_->Reserve();
      if (reservation == nullptr) continue;
      WEFT_RETURN_IF_ERROR(steps_.Signal(kReserved));
      WEFT_ASSIGN_OR_RETURN(const uint64_t answer, steps_.AwaitSignal());
      if (answer != kReserved) continue;
      WEFT_RETURN_IF_ERROR(Block([&] {
        return carrier_->Send(message_.peer, data_, std::move(reservation));
      }));
      WEFT_RETURN_IF_ERROR(steps_.Signal(kSent));
      return true;
    }
    WEFT_RETURN_IF_ERROR(steps_.Signal(kStaged));
    return false;
  }

  absl::StatusOr<bool> ReceiveDirect() {
    WEFT_RETURN_IF_ERROR(steps_.Move({}));
    while (true) {
      WEFT_ASSIGN_OR_RETURN(const uint64_t signal, steps_.AwaitSignal());
      if (signal != kReserved) return false;
      DeviceBackend::Reservation reservation = carrier_->Reserve();
      WEFT_RETURN_IF_ERROR(steps_.Signal(reservation ? kReserved : kBusy));
      if (reservation == nullptr) continue;
      WEFT_RETURN_IF_ERROR(Block([&] {
        return carrier_->Receive(message_.peer, data_, std::move(reservation));
      }));
      // A sender that aborts may end this receive with data that is not its.
      WEFT_RETURN_IF_ERROR(steps_.AwaitSignal().status());
      return true;
    }
  }

  const GroupParts& group_;
  const DeviceMessage& message_;
  MessageSteps& steps_;
  Device& device_ = message_.tensor.device();
  const MutableBytes data_ = BytesIn(message_.tensor);
  DeviceBackend* const carrier_ = group_.backend.device_backend();
};

}  // namespace

bool CanGoDirect(const Backend& backend, const Tensor& tensor, int peer) {
  constexpr size_t kSmallest = 256 << 10;
  const DeviceBackend* const carrier = backend.device_backend();
  return carrier != nullptr && &carrier->device() == &tensor.device() &&
         tensor.nbytes() >= kSmallest && carrier->Reaches(peer);
}

absl::Status RunDeviceMessage(const GroupParts& group,
                              const DeviceMessage& message,
                              MessageSteps& steps) {
  return Transfer(group, message, steps).Run();
}

}  // namespace weft
