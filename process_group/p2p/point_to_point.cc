// A message's life as its caller sees it: posting, finishing, and failing.

#include "weft/process_group/p2p/point_to_point.h"

#include <algorithm>
#include <utility>

#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/request.h"
#include "weft/process_group/p2p/device_message.h"
#include "weft/process_group/p2p/operation.h"
#include "weft/tensor/copy.h"

namespace weft {

PointToPoint::PointToPoint(const GroupParts& group, uint64_t id,
                           absl::Span<const Route> routes)
    : Port(group.engine.router(), id, kMessages, group.backend.rank(), routes),
      group_(group),
      size_(group.backend.size()),
      credit_(std::clamp<size_t>((64 << 20) / size_, 2 * kEagerLimit, 1 << 20)),
      peers_(size_),
      last_offers_(size_, -1) {}

PointToPoint::~PointToPoint() { Close(); }

// Whether a message is surely valid, on the host, and for another rank.
inline bool PointToPoint::IsUsual(const Tensor& tensor, int peer) const {
  return peer >= 0 && peer < size_ && routes_[peer].transport != nullptr &&
         tensor.on_host() && tensor.numel() > 0 && tensor.data() != nullptr;
}

absl::Status PointToPoint::Prepare(Operation& operation, Stream* stream,
                                   absl::Duration timeout) const {
  const Tensor& tensor = *operation.tensor;
  const int peer = operation.peer;
  if (peer < (operation.is_send ? 0 : kAnySource) || peer >= size_) {
    return absl::InvalidArgumentError(
        absl::StrCat("peer ", peer, " is out of range for a group of ", size_));
  }
  if (peer >= 0 && peer != rank_ && routes_[peer].transport == nullptr) {
    return absl::UnimplementedError(absl::StrCat(
        "this group's backend, ", group_.backend.name(), ", has no sends"));
  }
  WEFT_RETURN_IF_ERROR(CheckAccess(tensor, !operation.is_send));
  if (tensor.on_host() || tensor.numel() == 0) return absl::OkStatus();
  if (stream == nullptr) stream = &tensor.device().default_stream();
  if (&stream->device() != &tensor.device()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the tensor is on ", tensor.device().name(),
                     ", but the stream is on ", stream->device().name()));
  }
  if (!operation.is_send || peer != rank_) {
    WEFT_ASSIGN_OR_RETURN(operation.ready, stream->Record());
    return absl::OkStatus();
  }
  // A send to this rank is copied at once, and so waits here.
  WEFT_RETURN_IF_ERROR(stream->Synchronize(timeout));
  operation.copy = std::make_unique_for_overwrite<std::byte[]>(tensor.nbytes());
  return Copy(tensor, Tensor::Borrow(operation.copy.get(), tensor.dtype(),
                                     tensor.numel()));
}

// The shortest way for a message of one frame, which leaves no state behind.
inline bool PointToPoint::SendAtOnce(const Tensor& tensor, int rank, int tag) {
  const Bytes data = BytesIn(tensor);
  if (data.size() > Transport::kNeverCut) return false;
  const Router::Lock lock(router_);
  Peer* const peer = peers_[rank].get();
  if (peer == nullptr || peer->credit < EagerCost(data.size()) ||
      !peer->offering.empty() || last_offers_[rank] >= 0 || leaving_ ||
      LossOf(rank) != nullptr || group_.errors.failed()) {
    return false;
  }
  const std::optional<size_t> sent =
      Send(rank,
           {.kind = kOffer,
            .flags = kEager,
            .dtype = tensor.dtype(),
            .tag = tag,
            .value = static_cast<uint64_t>(tensor.numel())},
           data);
  if (!sent) return false;
  if (*sent != data.size()) {
    OnError(absl::InternalError("the transport cut a short payload"));
    return false;
  }
  peer->credit -= EagerCost(data.size());
  ++peer->offers_sent;
  const Deadline now = CallTime(data.size());
  group_.recorder.FinishMessage(
      group_.recorder.StartMessage(/*is_send=*/true, rank, tag, tensor, now),
      /*ok=*/true, rank, now);
  if (router_.pending > 0) group_.engine.Remind();
  return true;
}

// A call that runs out of memory before it has started anything is refused.
Work PointToPoint::PostSend(const Tensor& tensor, int peer, int tag,
                            Stream* stream, absl::Duration timeout, bool wait) {
  return CatchOutOfMemory([&] {
    const bool usual = IsUsual(tensor, peer);
    if (usual && SendAtOnce(tensor, peer, tag)) return Work();
    if (!usual || !wait)
      return Post({{tensor, peer, tag}}, {}, stream, timeout, wait);
    Operation send = {&tensor, peer, tag, /*is_send=*/true};
    Batch batch = {.operations = {&send, 1}};
    const absl::Status status = Start(batch, timeout);
    return status.ok() ? Await(batch) : Work(status);
  });
}

Work PointToPoint::PostReceive(const Tensor& tensor, int peer, int tag,
                               Stream* stream, absl::Duration timeout,
                               bool wait) {
  return CatchOutOfMemory([&] {
    if (!IsUsual(tensor, peer) || tensor.read_only() || !wait) {
      return Post({}, {{tensor, peer, tag}}, stream, timeout, wait);
    }
    Operation receive = {&tensor, peer, tag};
    Batch batch = {.operations = {&receive, 1}};
    const absl::Status status = Start(batch, timeout);
    return status.ok() ? Await(batch) : Work(status);
  });
}

Work PointToPoint::Post(absl::Span<const Message> sends,
                        absl::Span<const Message> receives, Stream* stream,
                        absl::Duration timeout, bool wait) {
  return CatchOutOfMemory([&] {
    auto async = std::make_unique<AsyncBatch>(*this);
    const size_t count = sends.size() + receives.size();
    async->tensors.reserve(count);
    async->operations.reserve(count);
    std::vector<Access> accesses;
    absl::Status refusal;
    // Receives go first, so that a send to this rank finds its own.
    for (const bool is_send : {false, true}) {
      size_t index = is_send ? 0 : sends.size();
      for (const auto& [tensor, peer, tag] : is_send ? sends : receives) {
        Operation& operation = async->operations.emplace_back(
            &async->tensors.emplace_back(tensor), peer, tag, is_send);
        if (count > 1) accesses.push_back({&tensor, !is_send, index++});
        if (!refusal.ok()) continue;
        refusal = Prepare(operation, stream, timeout);
        if (refusal.ok()) continue;
        refusal = group_.errors.Annotate(operation.Label(), refusal);
      }
    }
    if (refusal.ok()) {
      refusal = CheckDisjoint(absl::MakeSpan(accesses));
      if (!refusal.ok()) refusal = group_.errors.Annotate("send_recv", refusal);
    }
    // Start gives the error of a group that has failed.
    if ((!refusal.ok() || count == 0) && !group_.errors.failed()) {
      return Work(refusal);
    }
    Batch& batch = async->batch;
    batch.operations = absl::MakeSpan(async->operations);
    batch.async = wait ? nullptr : async.get();
    Work work = async->completion.work();
    if (const absl::Status status = Start(batch, timeout); !status.ok()) {
      return Work(status);
    }
    if (wait) return Await(batch);
    async.release();  // NOLINT(bugprone-unused-return-value): it frees itself.
    if (router_.pending > 0) group_.engine.Remind();
    return work;
  });
}

// It throws only before it has started anything.
inline absl::Status PointToPoint::Start(Batch& batch, absl::Duration timeout) {
  const absl::Span<Operation> operations = batch.operations;
  const Router::Lock lock(router_);
  // A rank that only sends has not looked for the credit that came back.
  if (!operations.empty() && operations.back().is_send &&
      !group_.errors.failed()) {
    const Peer& peer = PeerOf(operations.back().peer);
    if (peer.credit < EagerCost(kEagerLimit)) router_.Poll();
  }
  if (group_.errors.failed()) {
    return group_.errors.Error(operations.size() == 1 ? operations[0].Label()
                                                      : "send_recv");
  }
  if (leaving_) {
    return group_.errors.Annotate(
        "send_recv", absl::CancelledError("the group is being destroyed"));
  }

  const Deadline now = CallTime(operations[0].tensor->nbytes());
  batch.unfinished = operations.size();
  batch.older = std::exchange(batches_, &batch);
  if (batch.older != nullptr) batch.older->newer = &batch;
  if (batch.async != nullptr) {
    ++unsettled_;
    ++router_.pending;
  }
  for (Operation& operation : operations) {
    const Tensor& tensor = *operation.tensor;
    operation.batch = &batch;
    operation.size = tensor.nbytes();
    operation.entry = group_.recorder.StartMessage(
        operation.is_send, operation.peer, operation.tag, tensor, now);
  }
  const absl::Status started = CatchOutOfMemory([&] {
    router_.mutex.AssertHeld();
    for (Operation& operation : operations) {
      operation.is_send ? StartSend(operation) : StartReceive(operation);
    }
    return absl::OkStatus();
  });
  if (!started.ok()) OnError(started);
  if (batch.unfinished > 0) {
    batch.timeout = ToNanoseconds(timeout);
    batch.deadline = now + kLongestTick + batch.timeout;
    group_.alarm.Set(batch.deadline - QueryLead(batch.timeout));
  }
  // An answer that comes at once is quickest to take without letting go.
  if (batch.unfinished > 0 && batch.async == nullptr &&
      group_.engine.MaySpin()) {
    for (int left = Engine::kSpins; left > 0 && batch.unfinished > 0; --left) {
      router_.Poll();
    }
  }
  return absl::OkStatus();
}

inline Work PointToPoint::Await(Batch& batch) {
  const auto done = [&] { return batch.done.load(std::memory_order_acquire); };
  if (!done()) group_.engine.Await(done);
  if (router_.pending > 0) group_.engine.Remind();
  return Work(std::move(batch.status), batch.source);
}

void PointToPoint::StartSend(Operation& send) {
  const Tensor& tensor = *send.tensor;
  Peer& peer = PeerOf(send.peer);
  send.offer = {.source = rank_,
                .kind = kOffer,
                .dtype = tensor.dtype(),
                .tag = send.tag,
                .id = static_cast<uint32_t>(peer.offers_sent),
                .value = static_cast<uint64_t>(tensor.numel())};
  if (send.peer == rank_) {
    // Copied if it has to wait, so that a thread can send, and then receive.
    send.offer.flags = kEager;
    const Bytes data =
        send.copy ? Bytes(send.copy.get(), send.size) : BytesIn(tensor);
    OnOffer(peer, send.offer, data).IgnoreError();  // It is not malformed.
    if (!group_.errors.failed()) Finish(send, absl::OkStatus());
    return;
  }
  if (last_offers_[send.peer] >= 0) return CheckPeerPresent(send);
  if (const absl::Status* loss = LossOf(send.peer)) return OnError(*loss);

  ++peer.offers_sent;
  if (send.ready != nullptr) {
    if (CanGoDirect(group_.backend, tensor, send.peer)) {
      send.offer.flags = kDirect;
    }
  } else {
    send.window = BytesIn(tensor);
    if (send.size <= kEagerLimit && peer.credit >= EagerCost(send.size)) {
      peer.credit -= EagerCost(send.size);
      send.offer.flags = kEager;
      if (peer.offering.empty() && PushEager(peer, send)) {
        return Finish(send, absl::OkStatus());
      }
    }
  }
  peer.offering.push_back(&send);
  if (Push(peer)) Activate(peer);
}

void PointToPoint::StartReceive(Operation& receive) {
  const std::optional<std::unique_ptr<Operation>> found =
      offers_.Pop(receive.tag, receive.peer);
  if (!found) {
    receives_.Push(receive.tag, receive.peer, &receive);
    if (!gone_.empty()) CheckPeerPresent(receive);
    if (const absl::Status* loss = LossOf(receive.peer)) OnError(*loss);
    return;
  }
  const Operation& early = **found;
  Peer& peer = PeerOf(early.peer);
  // Should this fail, the group does, and no more frames are looked at.
  if (Match(receive, peer, early.offer) && (early.offer.flags & kEager) != 0) {
    Fill(peer, receive, {early.copy.get(), early.moved});
  }
  if (receive.finished || receive.on_device) return;
  if (const absl::Status* loss = LossOf(early.peer)) OnError(*loss);
}

bool PointToPoint::OnLoss(int rank) {
  router_.mutex.AssertHeld();
  for (const Batch* batch = batches_; batch != nullptr; batch = batch->older) {
    for (const Operation& each : batch->operations) {
      // One on a device may have all that it needs, and finds out for itself.
      if (each.peer != rank || each.finished || each.on_device) continue;
      OnError(*LossOf(rank));
      return true;
    }
  }
  return false;
}

void PointToPoint::Finish(Operation& operation, const absl::Status& status) {
  Batch& batch = *operation.batch;
  operation.finished = true;
  group_.recorder.FinishMessage(operation.entry, status.ok(), operation.peer,
                                CallTime(operation.size));
  if (!operation.is_send) batch.source = operation.peer;
  if (!status.ok()) batch.status.Update(status);
  if (--batch.unfinished > 0) return;

  (batch.newer != nullptr ? batch.newer->older : batches_) = batch.older;
  if (batch.older != nullptr) batch.older->newer = batch.newer;
  if (batch.async != nullptr) {
    --router_.pending;
    router_.Defer(*batch.async);
  } else {
    router_.NoteChange();
    batch.done.store(true, std::memory_order_release);
  }
}

void PointToPoint::AsyncBatch::Run() {
  PointToPoint& port = owner;
  Engine& engine = port.group_.engine;
  operations.clear();
  if (!std::ranges::all_of(tensors, &Tensor::on_host)) {
    // Freeing device memory may wait for the whole device.
    CatchOutOfMemory([&] {
      return port.group_.reaper.Post([held = std::move(tensors)] {});
    }).IgnoreError();
  }
  tensors.clear();
  completion.Finish(batch.status, port.group_.callbacks, batch.source);
  delete this;
  --port.unsettled_;
  engine.Notify();
}

void PointToPoint::FailAll() {
  receives_ = {};
  offers_ = {};
  active_.clear();
  // Finishing a batch's last message takes it off the list, and may free it.
  for (Batch *batch = batches_, *older = nullptr; batch != nullptr;
       batch = older) {
    older = batch->older;
    size_t left = batch->unfinished;
    for (Operation* operation = batch->operations.data(); left > 0;
         ++operation) {
      if (operation->finished) continue;
      --left;
      if (operation->on_device) continue;
      Finish(*operation, CatchOutOfMemory([&] {
        return group_.errors.Interrupt(operation->Label());
      }));
    }
  }
}

void PointToPoint::OnFarewell(int rank, MessageCounts messages) {
  const Router::Lock lock(router_);
  last_offers_[rank] = std::max<int64_t>(messages.sent, 0);
  router_.NoteChange();
  NoteIfGone(rank);
  // A send that was done early may have reached it too late.
  if (peers_[rank] != nullptr &&
      peers_[rank]->offers_sent > messages.received) {
    group_.errors.FailWithout(absl::StrCat("send to rank ", rank), rank);
  }
}

void PointToPoint::NoteIfGone(int rank) {
  const int64_t received = peers_[rank] ? peers_[rank]->offers_received : 0;
  if (received == last_offers_[rank]) gone_.push_back(rank);
  for (const Batch* batch = batches_; batch != nullptr; batch = batch->older) {
    for (const Operation& operation : batch->operations) {
      CheckPeerPresent(operation);
    }
  }
}

void PointToPoint::CheckPeerPresent(const Operation& operation) {
  // A rank finishes what was matched before it leaves.
  if (operation.finished || operation.matched) return;
  const int rank = operation.peer;
  if (rank == kAnySource) {
    if (gone_.empty() || std::ssize(gone_) < size_ - 1) return;
    group_.errors.Fail(
        operation.Label(),
        absl::FailedPreconditionError("every other rank has left the group"),
        gone_.front());
  } else if (operation.is_send ? last_offers_[rank] >= 0
                               : std::ranges::count(gone_, rank) > 0) {
    group_.errors.FailWithout(operation.Label(), rank);
  }
}

void PointToPoint::RefuseOffer(const Operation& offer) {
  if (offer.peer != rank_) group_.errors.FailWithout(offer.Label(), rank_);
}

bool PointToPoint::idle() {
  const Router::Lock lock(router_);
  for (const Batch* batch = batches_; batch != nullptr; batch = batch->older) {
    for (const Operation& each : batch->operations) {
      if (!each.finished && (each.is_send || each.matched)) return false;
    }
  }
  return true;
}

std::vector<MessageCounts> PointToPoint::Leave() {
  {
    const Router::Lock lock(router_);
    // What has arrived counts, whether or not anyone has looked yet. The limit
    // is for other groups' traffic.
    for (int polls = 0; polls < 1024 && router_.Poll(); ++polls) {
    }
    leaving_ = true;
    while (const std::optional<Operation*> receive = receives_.PopAny()) {
      Finish(**receive, group_.errors.Annotate(
                            (*receive)->Label(),
                            absl::CancelledError("the group was destroyed")));
    }
    while (const auto offer = offers_.PopAny()) RefuseOffer(**offer);
  }
  group_.engine.Await([&] { return unsettled_ == 0; });
  std::vector<MessageCounts> messages(size_);
  const Router::Lock lock(router_);
  for (const std::unique_ptr<Peer>& peer : peers_) {
    if (peer != nullptr) {
      messages[peer->rank] = {peer->offers_sent, peer->offers_received};
    }
  }
  return messages;
}

bool PointToPoint::Flush(Deadline deadline) {
  int rank = 0;
  return group_.engine.Await(
      [&] {
        const Router::Lock lock(router_);
        for (; rank < size_; ++rank) {
          if (routes_[rank].transport == nullptr || last_offers_[rank] >= 0)
            continue;
          const absl::StatusOr<bool> flushed = CatchOutOfMemory([&] {
            router_.mutex.AssertHeld();
            return absl::StatusOr<bool>(IsFlushed(rank));
          });
          if (!flushed.ok()) OnError(flushed.status());
          if (!flushed.value_or(false)) return group_.errors.failed();
        }
        return true;
      },
      {.deadline = deadline});
}

std::optional<LateCall> PointToPoint::FindLate() {
  const Router::Lock lock(router_);
  const Deadline now = Deadline::clock::now();
  const Batch* first = nullptr;
  for (const Batch* batch = batches_; batch != nullptr; batch = batch->older) {
    const Deadline late = batch->deadline - QueryLead(batch->timeout);
    if (late > now) {
      group_.alarm.Set(late);
    } else if (first == nullptr || batch->deadline <= first->deadline) {
      first = batch;
    }
  }
  if (first == nullptr) return std::nullopt;
  const Operation& operation =
      *std::ranges::find(first->operations, false, &Operation::finished);
  return LateCall{.operation = operation.Label(),
                  .timeout = first->timeout,
                  .deadline = first->deadline,
                  .peer = operation.peer};
}

std::vector<Waiting> PointToPoint::waiting() {
  constexpr size_t kMost = 16;
  std::vector<Waiting> oldest;
  const Router::Lock lock(router_);
  const Deadline now = Deadline::clock::now();
  const Batch* batch = batches_;
  while (batch != nullptr && batch->older != nullptr) batch = batch->older;
  for (; batch != nullptr; batch = batch->newer) {
    if (batch->async && !batch->async->completion.awaited()) continue;
    const Deadline start = batch->deadline - batch->timeout - kLongestTick;
    for (const Operation& operation : batch->operations) {
      if (operation.finished || oldest.size() == kMost) continue;
      oldest.push_back({.operation = operation.Label(),
                        .peer = operation.peer,
                        .duration = absl::FromChrono(now - start)});
    }
  }
  return oldest;
}

}  // namespace weft
