// What PointToPoint does with frames: those that it sends, and those that come.

#include <algorithm>
#include <utility>

#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/copy.h"
#include "weft/process_group/p2p/device_message.h"
#include "weft/process_group/p2p/operation.h"
#include "weft/process_group/p2p/point_to_point.h"

namespace weft {

void PointToPoint::Activate(Peer& peer) {
  if (!peer.active) active_.push_back(&peer);
  peer.active = true;
  Schedule();
}

void PointToPoint::Reply(Peer& peer, const Frame& frame) {
  peer.replies.push_back(frame);
  Activate(peer);
}

// Queues an accepted send if it has bytes that may go. An empty message has one
// frame of data too, so that its receiver is the last to finish.
void PointToPoint::Resume(Operation& send) {
  const bool may_go =
      send.size == 0 || (!send.window.empty() && send.moved < send.accepted);
  if (!may_go || send.sending) return;
  Peer& peer = PeerOf(send.peer);
  peer.sending.push_back(&send);
  send.sending = true;
  Activate(peer);
}

bool PointToPoint::Advance() {
  router_.mutex.AssertHeld();
  if (!group_.errors.failed()) {
    std::erase_if(active_, [&](Peer* peer) {
      router_.mutex.AssertHeld();
      peer->active = Push(*peer);
      return !peer->active;
    });
  } else {
    FailAll();
  }
  return !active_.empty();
}

bool PointToPoint::PushEager(Peer& peer, Operation& send) {
  while (!send.offered || !send.window.empty()) {
    const std::optional<size_t> sent =
        Send(peer.rank,
             send.offered ? Frame{.kind = kData, .flags = kEager} : send.offer,
             send.window);
    if (!sent) return false;
    send.offered = true;
    send.window.remove_prefix(*sent);
  }
  return true;
}

bool PointToPoint::Push(Peer& peer) {
  if (group_.errors.failed()) return false;        // Its queues may be stale.
  if (LossOf(peer.rank) != nullptr) return false;  // What is queued must fail.
  for (; !peer.replies.empty(); peer.replies.pop_front()) {
    if (!Send(peer.rank, peer.replies.front())) return true;
  }
  for (; !peer.offering.empty(); peer.offering.pop_front()) {
    Operation& send = *peer.offering.front();
    if ((send.offer.flags & kEager) != 0) {
      if (!PushEager(peer, send)) return true;
      Finish(send, absl::OkStatus());
    } else {
      peer.sends[send.offer.id] = &send;
      if (!Send(peer.rank, send.offer)) return true;
      send.offered = true;
    }
  }
  if (peer.sending.empty()) return false;

  Operation& send = *peer.sending.front();
  const std::optional<size_t> sent =
      Send(peer.rank, {.kind = kData, .id = send.offer.id},
           send.window.subspan(0, send.accepted - send.moved));
  if (!sent) return true;
  send.moved += *sent;
  send.window.remove_prefix(*sent);
  peer.sending.pop_front();
  send.sending = !send.window.empty() && send.moved < send.accepted;
  if (send.sending) {
    peer.sending.push_back(&send);
  } else if (send.moved == send.size && !send.on_device) {
    peer.sends.erase(send.offer.id);
    Finish(send, absl::OkStatus());
  }
  return !peer.sending.empty();
}

absl::Status PointToPoint::OnFrame(const Frame& frame, Bytes payload) {
  router_.mutex.AssertHeld();
  if (group_.errors.failed()) return absl::OkStatus();
  Peer& peer = PeerOf(frame.source);
  if (frame.kind == kOffer) {
    ++peer.offers_received;
    WEFT_RETURN_IF_ERROR(OnOffer(peer, frame, payload));
    if (peer.offers_received == last_offers_[peer.rank]) NoteIfGone(peer.rank);
    return absl::OkStatus();
  }
  if (frame.kind == kCredit && frame.value <= credit_ - peer.credit) {
    peer.credit += frame.value;
    return absl::OkStatus();
  }

  const auto find = [&](const std::map<uint32_t, Operation*>& operations) {
    const auto found = operations.find(frame.id);
    return found == operations.end() ? nullptr : found->second;
  };
  if (frame.kind == kData) {
    Operation* const receive =
        (frame.flags & kEager) != 0 ? peer.filling : find(peer.receives);
    if (receive == nullptr || payload.size() > receive->window.size()) {
      return Malformed(frame);
    }
    Fill(peer, *receive, payload);
    return absl::OkStatus();
  }
  if (frame.kind == kAccept) {
    Operation* const send = find(peer.sends);
    if (send == nullptr || !send->offered || frame.value > send->size ||
        frame.value < send->accepted ||
        (frame.flags & ~send->offer.flags) != 0) {
      return Malformed(frame);
    }
    send->accepted = frame.value;
    if (!std::exchange(send->matched, true) && send->ready != nullptr) {
      send->offer.flags = frame.flags;
      StartOnDevice(*send);
    }
    Resume(*send);
    return absl::OkStatus();
  }
  Operation* const operation = frame.kind == kSignalToSender ? find(peer.sends)
                               : frame.kind == kSignalToReceiver
                                   ? find(peer.receives)
                                   : nullptr;
  if (operation == nullptr || !operation->on_device || operation->signal) {
    return Malformed(frame);
  }
  operation->signal = frame.value;
  return absl::OkStatus();
}

absl::Status PointToPoint::OnOffer(Peer& peer, const Frame& frame,
                                   Bytes payload) {
  if (!IsValid(frame.dtype) || peer.filling != nullptr) return Malformed(frame);
  const bool eager = (frame.flags & kEager) != 0;
  const size_t size = eager ? frame.value * SizeOf(frame.dtype) : 0;
  if (eager && peer.rank != rank_) {
    peer.held += EagerCost(size);
    if (frame.value > kEagerLimit || peer.held > credit_)
      return Malformed(frame);
  }
  if (payload.size() > size) return Malformed(frame);

  if (const auto receive = receives_.Pop(frame.tag, peer.rank)) {
    if (Match(**receive, peer, frame) && eager) Fill(peer, **receive, payload);
    return absl::OkStatus();
  }
  auto early = std::make_unique<Operation>(
      Operation{.peer = peer.rank, .tag = frame.tag, .offer = frame});
  if (leaving_) {
    RefuseOffer(*early);
    return absl::OkStatus();
  }
  if (eager) {
    early->copy = std::make_unique_for_overwrite<std::byte[]>(size);
    early->window = {early->copy.get(), early->size = size};
    Fill(peer, *early, payload);
  }
  offers_.Push(frame.tag, peer.rank, std::move(early));
  return absl::OkStatus();
}

bool PointToPoint::Match(Operation& receive, Peer& peer, const Frame& offer) {
  const Tensor& tensor = *receive.tensor;
  receive.peer = peer.rank;
  if (offer.dtype != tensor.dtype() ||
      offer.value != static_cast<uint64_t>(tensor.numel())) {
    group_.errors.Fail(
        receive.Label(),
        absl::InvalidArgumentError(absl::StrCat(
            Describe(group_.errors.members(), peer.rank), " sent ",
            Name(offer.dtype), "[", offer.value, "], rank ", rank_,
            " expected ", Name(tensor.dtype()), "[", tensor.numel(), "]")));
    return false;
  }
  receive.matched = true;
  receive.offer = offer;
  if (receive.ready == nullptr) receive.window = BytesIn(tensor);

  if ((offer.flags & kEager) == 0) {
    peer.receives[offer.id] = &receive;
    if (receive.ready == nullptr) {
      Reply(peer, {.kind = kAccept, .id = offer.id, .value = receive.size});
    } else {
      if (!CanGoDirect(group_.backend, tensor, peer.rank))
        receive.offer.flags = 0;
      StartOnDevice(receive);
    }
    return true;
  }
  if (receive.ready != nullptr) {
    receive.copy = std::make_unique_for_overwrite<std::byte[]>(receive.size);
    receive.window = {receive.copy.get(), receive.size};
  }
  if (peer.rank != rank_) peer.owed += EagerCost(receive.size);
  if (peer.owed >= credit_ / 4) {
    Reply(peer, {.kind = kCredit, .value = peer.owed});
    peer.held -= std::exchange(peer.owed, 0);
  }
  return true;
}

void PointToPoint::Fill(Peer& peer, Operation& receive, Bytes payload) {
  OutputWriter(receive.on_device ? 0 : receive.size, /*in_place=*/false)
      .Write(payload, receive.window.data());
  receive.window.remove_prefix(payload.size());
  receive.moved += payload.size();
  const bool eager = (receive.offer.flags & kEager) != 0;
  if (receive.moved < receive.size) {
    if (eager) peer.filling = &receive;
    return;
  }
  if (peer.filling == &receive) peer.filling = nullptr;
  if (receive.batch == nullptr || receive.on_device) return;
  if (receive.ready != nullptr) return StartOnDevice(receive);
  if (!eager) peer.receives.erase(receive.offer.id);
  Finish(receive, absl::OkStatus());
}

void PointToPoint::OnError(const absl::Status& error) {
  if (absl::IsUnavailable(error)) {
    group_.errors.FailSoon(error);
  } else {
    group_.errors.Fail(kAnyMessage, error);
  }
}

// What the task of a message on a device asks of the protocol.
class PointToPoint::DeviceSteps final : public MessageSteps {
 public:
  DeviceSteps(PointToPoint& port, Operation& operation)
      : port_(port), operation_(operation) {}

  absl::Status Move(MutableBytes host) override {
    return Step(
        [&](Peer& peer) {
          port_.router_.mutex.AssertHeld();
          operation_.window = host;
          if (operation_.is_send) return port_.Resume(operation_);
          port_.Reply(peer, {.kind = kAccept,
                             .flags = operation_.offer.flags,
                             .id = operation_.offer.id,
                             .value = operation_.moved + host.size()});
        },
        [&] { return operation_.window.empty(); });
  }

  absl::Status Signal(uint64_t value) override {
    const Frame frame = {
        .kind = operation_.is_send ? kSignalToReceiver : kSignalToSender,
        .id = operation_.offer.id,
        .value = value};
    return Step(
        [&](Peer& peer) {
          port_.router_.mutex.AssertHeld();
          port_.Reply(peer, frame);
        },
        [&] {
          port_.router_.mutex.AssertHeld();
          return port_.peers_[operation_.peer]->replies.empty();
        });
  }

  absl::StatusOr<uint64_t> AwaitSignal() override {
    std::optional<uint64_t> signal;
    WEFT_RETURN_IF_ERROR(Step([](Peer&) {},
                              [&] {
                                signal = std::exchange(operation_.signal,
                                                       std::nullopt);
                                return signal.has_value();
                              }));
    return *signal;
  }

 private:
  // Both run under the lock.
  absl::Status Step(absl::FunctionRef<void(Peer&)> start,
                    absl::FunctionRef<bool()> done) {
    const ErrorState& errors = port_.group_.errors;
    {
      const Router::Lock lock(port_.router_);
      const absl::Status status = CatchOutOfMemory([&] {
        port_.router_.mutex.AssertHeld();
        if (!errors.failed()) start(port_.PeerOf(operation_.peer));
        return absl::OkStatus();
      });
      if (!status.ok()) port_.OnError(status);
    }
    port_.group_.engine.Await([&] {
      const Router::Lock lock(port_.router_);
      if (errors.failed() || done()) return true;
      if (const absl::Status* loss = port_.LossOf(operation_.peer)) {
        port_.OnError(*loss);
      }
      return false;
    });
    return errors.failed() ? BackendAborted() : absl::OkStatus();
  }

  PointToPoint& port_;
  Operation& operation_;
};

void PointToPoint::StartOnDevice(Operation& operation) {
  const DeviceMessage message = {
      .tensor = *operation.tensor,
      .ready = *operation.ready,
      .peer = operation.peer,
      .is_send = operation.is_send,
      .direct = (operation.offer.flags & kDirect) != 0,
      .arrived = operation.copy.get()};
  const auto task = [this, &operation, message] {
    DeviceSteps steps(*this, operation);
    absl::Status status = CatchOutOfMemory(
        [&] { return RunDeviceMessage(group_, message, steps); });
    if (!status.ok()) {
      status = CatchOutOfMemory([&] {
        group_.errors.FailWithSymptom(operation.Label(), status);
        return group_.errors.Interrupt(operation.Label());
      });
    }
    Engine& engine = group_.engine;
    {
      const Router::Lock lock(router_);
      Peer& peer = PeerOf(operation.peer);
      if ((operation.offer.flags & kEager) == 0) {
        (operation.is_send ? peer.sends : peer.receives)
            .erase(operation.offer.id);
      }
      Finish(operation, status);
    }
    if (router_.pending > 0) engine.Remind();
    --unsettled_;
    engine.Notify();
  };
  const absl::Status posted =
      std::make_shared<TaskQueue>(group_.engine)->Post(task);
  if (!posted.ok()) return OnError(posted);
  // The task cannot finish before the lock is free.
  operation.on_device = true;
  ++unsettled_;
}

}  // namespace weft
