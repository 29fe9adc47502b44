#include "weft/process_group/ccl/device_carrier.h"

#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft::ccl {

DeviceCarrier::DeviceCarrier(Backend& host, std::shared_ptr<Communicator> comm,
                             Use use)
    : host_(host),
      comm_(std::move(comm)),
      use_(use),
      order_(LaunchOrder::Of(comm_->device())),
      headers_(host.size()) {}

std::string DeviceCarrier::name() const {
  return std::string(comm_->library().name());
}

bool DeviceCarrier::CanReduce(DType dtype, ReduceOp op) const {
  return comm_->library().CanReduce(dtype, op);
}

// A call may release a caller's stream before it has ended only if the device
// can poison its results. Otherwise the host drives it, as between clusters.
Launcher* DeviceCarrier::launcher() {
  return use_ == Use::kOwn && comm_->CanConfirm() ? this : nullptr;
}

absl::StatusOr<std::shared_ptr<Event>> DeviceCarrier::Launch(
    Stream* stream, std::shared_ptr<Event> ready, Body body,
    Stream::Ranges results) {
  order_.Enter(stop_.get_token());
  auto end = comm_->LaunchConfirmed(stream, std::move(ready), body, results);
  if (!end.ok()) order_.Leave();
  return end;
}

absl::Status DeviceCarrier::Await(Event& end) {
  const absl::Cleanup leave = [&] { order_.Leave(); };
  return comm_->Await(end);
}

absl::Status DeviceCarrier::Run(Body body) {
  order_.Enter(stop_.get_token());
  const absl::Cleanup leave = [&] { order_.Leave(); };
  WEFT_RETURN_IF_ERROR(RunAlone(body));
  return host_.ExchangeHeaders({}, absl::MakeSpan(headers_));
}

absl::Status DeviceCarrier::RunAlone(Body body) {
  return RunReserved(body, nullptr);
}

absl::Status DeviceCarrier::RunReserved(Body body, Reservation reservation) {
  {
    const MutexLock lock(mutex_);
    if (stop_.stop_requested()) return BackendAborted();
    ++running_;
  }
  const absl::Cleanup done = [&] {
    const MutexLock lock(mutex_);
    --running_;
  };
  WEFT_ASSIGN_OR_RETURN(const auto end, comm_->Launch(nullptr, nullptr, body));
  reservation = nullptr;
  return comm_->Await(*end);
}

absl::Status DeviceCarrier::Copy(Bytes from, std::byte* to) {
  return RunAlone([&](Collectives& on) { return on.Copy(from, to); });
}

absl::Status DeviceCarrier::Broadcast(MutableBytes data, int root) {
  return Run([&](Collectives& on) { return on.Broadcast(data, root); });
}

absl::Status DeviceCarrier::AllGather(Bytes in,
                                      absl::Span<const MutableBytes> out) {
  return Run([&](Collectives& on) { return on.AllGather(in, out); });
}

absl::Status DeviceCarrier::AllToAll(absl::Span<const Bytes> in,
                                     absl::Span<const MutableBytes> out,
                                     size_t longest) {
  return Run([&](Collectives& on) { return on.AllToAll(in, out, longest); });
}

absl::Status DeviceCarrier::Exchange(absl::Span<const Outgoing> sends,
                                     absl::Span<const Incoming> receives) {
  return Run([&](Collectives& on) { return on.Exchange(sends, receives); });
}

absl::Status DeviceCarrier::ReduceScatter(absl::Span<const Bytes> in,
                                          MutableBytes out,
                                          const Reduction& reduction) {
  return Run(
      [&](Collectives& on) { return on.ReduceScatter(in, out, reduction); });
}

absl::Status DeviceCarrier::ReduceTo(int root, Bytes in, MutableBytes out,
                                     const Reduction& reduction) {
  return Run(
      [&](Collectives& on) { return on.ReduceTo(root, in, out, reduction); });
}

absl::Status DeviceCarrier::Send(int peer, Bytes data,
                                 Reservation reservation) {
  return RunReserved(
      [&](Collectives& on) { return on.Exchange({{peer, data}}, {}); },
      std::move(reservation));
}

absl::Status DeviceCarrier::Receive(int peer, MutableBytes data,
                                    Reservation reservation) {
  return RunReserved(
      [&](Collectives& on) { return on.Exchange({}, {{peer, data}}); },
      std::move(reservation));
}

// A library's abort waits for the device, so it has a thread.
void DeviceCarrier::Abort() {
  const MutexLock lock(mutex_);
  if (!stop_.request_stop() || (use_ == Use::kShared && running_ == 0)) return;
  auto thread = StartThread("weft-ccl-abort",
                            [comm = comm_] { comm->Abort(BackendAborted()); });
  if (thread.ok()) aborter_ = *std::move(thread);
}

void DeviceCarrier::Flush() {
  if (const MutexLock lock(mutex_);
      !stop_.request_stop() || use_ == Use::kShared) {
    return;
  }
  if (const std::optional<DetachedCall> closing = comm_->Close()) {
    closing->Await(DeadlineAfter(Communicator::kGrace));
  }
}

}  // namespace weft::ccl
