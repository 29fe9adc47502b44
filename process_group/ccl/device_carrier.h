// The one device backend for every stream-ordered vendor library. A group has
// one communicator, for its collectives and for its sends.
//
// A rank that aborts can leave its peers with garbage and no error, so no
// result counts until those who fed it have said that theirs was sound. A
// launched call does that on the device (see confirmation.h), and any other
// over the host.

#ifndef WEFT_PROCESS_GROUP_CCL_DEVICE_CARRIER_H_
#define WEFT_PROCESS_GROUP_CCL_DEVICE_CARRIER_H_

#include <cstdint>
#include <memory>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include "weft/base/mutex.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/ccl/communicator.h"
#include "weft/process_group/ccl/launch_order.h"
#include "weft/process_group/device_backend.h"

namespace weft::ccl {

class DeviceCarrier final : public DeviceBackend, private Launcher {
 public:
  enum class Use : uint8_t {
    kOwn,
    // The communicator has other users, and carries the host's bytes too. So
    // the host drives every call, and only one in flight is worth an abort.
    kShared,
  };

  // `host` is a backend of the same ranks.
  DeviceCarrier(Backend& host, std::shared_ptr<Communicator> comm, Use use);

  // Launches `body` and waits for it, with no word from the peers.
  absl::Status RunAlone(Body body);

  std::string name() const override;
  Device& device() const override { return comm_->device(); }
  std::shared_ptr<Communicator> communicator() const override { return comm_; }
  bool shared() const override { return use_ == Use::kShared; }
  bool CanReduce(DType dtype, ReduceOp op) const override;
  Launcher* launcher() override;

  absl::Status Copy(Bytes from, std::byte* to) override;
  absl::Status Broadcast(MutableBytes data, int root) override;
  absl::Status AllGather(Bytes in, absl::Span<const MutableBytes> out) override;
  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out,
                        size_t longest) override;
  absl::Status Exchange(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override;
  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction) override;
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override;

  bool Reaches(int peer) const override { return peer != host_.rank(); }
  Reservation Reserve() override { return order_.Reserve(); }
  absl::Status Send(int peer, Bytes data, Reservation reservation) override;
  absl::Status Receive(int peer, MutableBytes data,
                       Reservation reservation) override;

  void Abort() override;
  void Flush() override;

 private:
  absl::StatusOr<std::shared_ptr<Event>> Launch(
      Stream* stream, std::shared_ptr<Event> ready, Body body,
      Stream::Ranges results) override;
  absl::Status Await(Event& end) override;

  // A collective that the host drives.
  absl::Status Run(Body body);
  absl::Status RunReserved(Body body, Reservation reservation);

  Backend& host_;
  const std::shared_ptr<Communicator> comm_;
  const Use use_;
  LaunchOrder& order_;
  std::vector<CallHeader> headers_;

  Mutex mutex_;
  std::stop_source stop_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;  // Calls in RunAlone.
  std::jthread aborter_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_DEVICE_CARRIER_H_
