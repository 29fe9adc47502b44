#include "weft/process_group/p2p/point_to_point.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/request.h"
#include "weft/process_group/p2p/chunks.h"
#include "weft/tensor/copy.h"

namespace weft {
namespace {

// What fits in a letter beside its header travels with the offer.
constexpr size_t kRidingSize = kMaxControlSize - 32;

// Between two tries for a reservation, and about what staging moves meanwhile.
constexpr absl::Duration kPause = absl::Microseconds(200);
constexpr size_t kStagedPerPause = 1 << 20;

constexpr char kListening[] = "its listener";
constexpr char kWaiting[] = "a send or a receive";

absl::Status Malformed(int peer) {
  return absl::DataLossError(
      absl::StrCat("rank ", peer, " sent a malformed letter"));
}

}  // namespace

std::string PointToPoint::Pending::Label() const {
  return absl::StrCat(is_send ? "send to " : "recv from ",
                      message.peer == kAnySource && !is_send
                          ? "any rank"
                          : absl::StrCat("rank ", message.peer),
                      " with tag ", message.tag);
}

bool PointToPoint::Pending::IsInline() const {
  return ready == nullptr && message.tensor.nbytes() <= kRidingSize;
}

PointToPoint::PointToPoint(Backend& backend, ErrorState& errors,
                           FlightRecorder& recorder, Alarm& alarm,
                           SerialExecutor& callbacks, SerialExecutor& reaper)
    : backend_(backend),
      errors_(errors),
      recorder_(recorder),
      alarm_(alarm),
      callbacks_(callbacks),
      reaper_(reaper),
      peers_(backend.size()) {
  static_assert(sizeof(Letter) + kRidingSize == kMaxControlSize);
}

absl::Status PointToPoint::Start() {
  WEFT_ASSIGN_OR_RETURN(listener_,
                        StartThread("weft-listener", [this] { Listen(); }));
  return absl::OkStatus();
}

absl::Status PointToPoint::Prepare(Pending& pending, Stream* stream,
                                   absl::Duration timeout) const {
  auto& [tensor, peer, tag] = pending.message;
  if (peer < (pending.is_send ? 0 : kAnySource) || peer >= backend_.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "peer ", peer, " is out of range for a group of ", backend_.size()));
  }
  WEFT_RETURN_IF_ERROR(CheckAccess(tensor, !pending.is_send));
  if (tensor.on_host() || tensor.numel() == 0) return absl::OkStatus();

  if (stream == nullptr) stream = &tensor.device().default_stream();
  if (&stream->device() != &tensor.device()) {
    return absl::InvalidArgumentError(
        absl::StrCat("the tensor is on ", tensor.device().name(),
                     ", but the stream is on ", stream->device().name()));
  }
  if (!pending.is_send || peer != backend_.rank()) {
    WEFT_ASSIGN_OR_RETURN(pending.ready, stream->Record());
    return absl::OkStatus();
  }
  // A send to this rank is copied at once, and so waits here.
  WEFT_ASSIGN_OR_RETURN(const Tensor copy,
                        Tensor::Empty(tensor.dtype(), tensor.shape()));
  WEFT_RETURN_IF_ERROR(stream->Synchronize(timeout));
  WEFT_RETURN_IF_ERROR(Copy(tensor, copy));
  tensor = copy;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<PointToPoint::Pending>> PointToPoint::Prepare(
    absl::Span<const Message> sends, absl::Span<const Message> receives,
    Stream* stream, absl::Duration timeout) const {
  std::vector<Pending> all;
  std::vector<Access> accesses;
  for (const bool is_send : {false, true}) {
    size_t index = is_send ? 0 : sends.size();
    for (const Message& message : is_send ? sends : receives) {
      Pending& pending = all.emplace_back(Pending{message, is_send});
      if (absl::Status status = Prepare(pending, stream, timeout);
          !status.ok()) {
        return errors_.Annotate(pending.Label(), status);
      }
      accesses.push_back({&message.tensor, !is_send, index++});
    }
  }
  const absl::Status status = CheckDisjoint(absl::MakeSpan(accesses));
  if (!status.ok()) return errors_.Annotate("send_recv", status);
  return all;
}

Work PointToPoint::Post(absl::Span<const Message> sends,
                        absl::Span<const Message> receives, Stream* stream,
                        absl::Duration timeout) {
  absl::StatusOr<std::vector<Pending>> all =
      Prepare(sends, receives, stream, timeout);
  std::lock_guard lock(mutex_);
  if (errors_.failed()) {
    return Work(errors_.Error(sends.size() + receives.size() != 1 ? "send_recv"
                              : sends.empty()
                                  ? Pending{receives[0], false}.Label()
                                  : Pending{sends[0], true}.Label()));
  }
  if (!all.ok() || all->empty()) return Work(all.status());
  if (state_ != kOpen) {
    return Work(errors_.Annotate(
        "send_recv", absl::CancelledError("the group is being destroyed")));
  }

  const auto batch = std::make_shared<Batch>();
  batch->unfinished = sends.size() + receives.size();
  batch->timeout = absl::ToChronoNanoseconds(
      std::clamp(timeout, absl::ZeroDuration(), kLongestTimeout));
  batch->deadline = DeadlineAfter(timeout);
  alarm_.Set(batch->deadline - QueryLead(batch->timeout));
  for (Pending& pending : *all) {
    const Id id = next_id_++;
    const bool is_send = pending.is_send;
    const auto& [tensor, peer, tag] = pending.message;
    pending.entry = recorder_.StartMessage(
        {{}, is_send, peer, tag, tensor.dtype(), tensor.numel()});
    pending.batch = batch;
    pending_[id] = std::move(pending);
    is_send ? StartSend(id) : StartReceive(id);
  }
  return batch->completion.work();
}

void PointToPoint::StartSend(Id id) {
  Pending& send = pending_[id];
  const Message& message = send.message;
  send.direct = CanGoDirect(backend_, message.tensor, message.peer);
  const Bytes payload = BytesIn(message.tensor);
  const bool to_self = message.peer == backend_.rank();
  const Letter offer = {.kind = Letter::kOffer,
                        .dtype = message.tensor.dtype(),
                        .is_inline = to_self || send.IsInline(),
                        .direct = send.direct,
                        .tag = message.tag,
                        .count = message.tensor.numel(),
                        .send = id};
  if (to_self) {
    // Copied if it has to wait, so that a thread can send, and then receive.
    OnOffer(message.peer, offer, payload);
    if (!errors_.failed()) Finish(id, absl::OkStatus());
    return;
  }
  CheckPeerPresent(send);
  Send(message.peer, offer, offer.is_inline ? payload : Bytes());
}

void PointToPoint::StartReceive(Id id) {
  const Pending& receive = pending_[id];
  const Message& message = receive.message;
  if (const std::optional<Offer> offer =
          offers_.Pop(message.tag, message.peer)) {
    Match(id, offer->peer, offer->letter, offer->payload);
  } else {
    receives_.Push(message.tag, message.peer, id);
    CheckPeerPresent(receive);
  }
}

void PointToPoint::OnOffer(int peer, const Letter& letter, Bytes payload) {
  if (const std::optional<Id> id = receives_.Pop(letter.tag, peer)) {
    Match(*id, peer, letter, payload);
  } else if (state_ == kOpen) {
    offers_.Push(letter.tag, peer,
                 {peer, letter, {payload.begin(), payload.end()}});
  } else {
    RefuseOffer(peer, letter);
  }
}

void PointToPoint::Match(Id id, int peer, const Letter& letter, Bytes payload) {
  Pending& receive = pending_[id];
  receive.message.peer = peer;
  const Tensor& tensor = receive.message.tensor;
  if (letter.dtype != tensor.dtype() || letter.count != tensor.numel()) {
    errors_.Fail(
        receive.Label(),
        absl::InvalidArgumentError(absl::StrCat(
            Describe(errors_.members(), peer), " sent ", Name(letter.dtype),
            "[", letter.count, "], rank ", backend_.rank(), " expected ",
            Name(tensor.dtype()), "[", tensor.numel(), "]")));
    return;
  }
  receive.matched = true;
  receive.direct = letter.direct && CanGoDirect(backend_, tensor, peer);
  const Letter acceptance = {.kind = Letter::kAccept,
                             .direct = receive.direct,
                             .send = letter.send,
                             .receive = id};
  const auto accept = [this, peer, acceptance, is_inline = letter.is_inline] {
    if (peer != backend_.rank()) Send(peer, acceptance, {});
    if (is_inline) Finish(acceptance.receive, absl::OkStatus());
  };
  if (receive.ready == nullptr) {
    CopyBytes(payload, BytesIn(tensor).data());
    return accept();
  }
  WhenReady(receive.ready,
            [this, accept, &device = tensor.device(), to = tensor.data(),
             copy = std::vector(payload.begin(), payload.end())] {
              absl::Status status =
                  copy.empty() ? absl::OkStatus()
                               : device.Copy(copy.data(), to, copy.size());
              std::lock_guard lock(mutex_);
              if (status.ok()) accept();
              return status;
            });
}

void PointToPoint::PostToPorter(absl::AnyInvocable<absl::Status()> then) {
  if (errors_.failed()) return;
  const absl::Status posted =
      porter_.Post([this, then = std::move(then)]() mutable {
        const absl::Status status = then();
        if (!status.ok()) errors_.Fail(kWaiting, status);
        std::lock_guard lock(mutex_);
        --errands_;
        settled_.notify_all();
      });
  if (!posted.ok()) return errors_.Fail(kWaiting, posted);
  ++errands_;
}

// Goes to the back of the queue until then, so that it holds up no other.
void PointToPoint::WhenReady(std::shared_ptr<Event> ready,
                             absl::AnyInvocable<absl::Status()> then) {
  PostToPorter(
      [this, ready = std::move(ready), then = std::move(then)]() mutable {
        absl::Status status = ready->Wait(absl::Milliseconds(1));
        if (status.ok()) return then();
        if (!absl::IsDeadlineExceeded(status)) return status;
        std::lock_guard lock(mutex_);
        WhenReady(std::move(ready), std::move(then));
        return absl::OkStatus();
      });
}

PointToPoint::Pending* PointToPoint::Find(Id id, bool is_send, int peer) {
  const auto found = pending_.find(id);
  return found != pending_.end() && found->second.is_send == is_send &&
                 found->second.message.peer == peer
             ? &found->second
             : nullptr;
}

absl::Status PointToPoint::OnAccept(int peer, const Letter& letter) {
  Pending* const send = Find(letter.send, /*is_send=*/true, peer);
  if (send == nullptr || send->matched || (letter.direct && !send->direct)) {
    return Malformed(peer);
  }
  send->matched = true;
  if (send->IsInline()) {
    Finish(letter.send, absl::OkStatus());
  } else if (send->ready == nullptr) {
    StartChunks(peer, letter);
  } else {
    WhenReady(send->ready, [=, this] {
      std::lock_guard lock(mutex_);
      StartChunks(peer, letter);
      return absl::OkStatus();
    });
  }
  return absl::OkStatus();
}

void PointToPoint::StartChunks(int peer, Letter letter) {
  Pending& send = pending_[letter.send];
  if (!letter.direct) return SendChunks(peer, letter, 0);
  send.reservation = backend_.device_backend()->Reserve();
  if (send.reservation == nullptr) return OnNoReservation(peer, letter);
  letter.kind = Letter::kReserve;
  Send(peer, letter, {});
}

void PointToPoint::OnNoReservation(int peer, const Letter& letter) {
  Pending& send = pending_[letter.send];
  send.reservation = nullptr;
  if (++send.failed_reservations * kStagedPerPause >
      send.message.tensor.nbytes()) {
    return SendChunks(peer, letter, 0);
  }
  PostToPorter([this, peer, again = letter]() mutable {
    // Two messages that cross refuse each other, so one must come back first.
    absl::SleepFor(backend_.rank() < peer ? kPause / 4 : kPause);
    again.direct = true;
    std::lock_guard lock(mutex_);
    StartChunks(peer, again);
    return absl::OkStatus();
  });
}

absl::Status PointToPoint::OnReserve(int peer, Letter letter) {
  Pending* const receive = Find(letter.receive, /*is_send=*/false, peer);
  if (receive == nullptr || !receive->direct || receive->reservation) {
    return Malformed(peer);
  }
  receive->reservation = backend_.device_backend()->Reserve();
  letter.kind = Letter::kReserved;
  letter.direct = receive->reservation != nullptr;
  Send(peer, letter, {});
  return absl::OkStatus();
}

absl::Status PointToPoint::OnReserved(int peer, const Letter& letter) {
  Pending* const send = Find(letter.send, /*is_send=*/true, peer);
  if (send == nullptr || send->reservation == nullptr) return Malformed(peer);
  letter.direct ? SendChunks(peer, letter, 0) : OnNoReservation(peer, letter);
  return absl::OkStatus();
}

void PointToPoint::SendChunks(int peer, Letter letter, size_t sent) {
  Pending& send = pending_[letter.send];
  letter.kind = Letter::kChunk;
  letter.direct = send.reservation != nullptr;
  Send(peer, letter, {},
       [=, this, &device = send.message.tensor.device(),
        all = BytesIn(send.message.tensor),
        reservation = std::move(send.reservation)]() mutable -> absl::Status {
         const Bytes chunk = all.subspan(sent, ChunkSize(letter.direct));
         WEFT_RETURN_IF_ERROR(
             SendChunk(backend_, peer, device, chunk, std::move(reservation)));
         std::lock_guard lock(mutex_);
         if (sent + chunk.size() < all.size()) {
           SendChunks(peer, letter, sent + chunk.size());
         } else {
           Finish(letter.send, absl::OkStatus());
         }
         return absl::OkStatus();
       });
}

void PointToPoint::Send(int peer, const Letter& letter, Bytes payload,
                        absl::AnyInvocable<absl::Status()> then) {
  if (errors_.failed()) return;
  const auto operation = [peer] { return absl::StrCat("send to rank ", peer); };
  const absl::Status posted =
      sender_.Post([=, this, then = std::move(then)]() mutable {
        const MutableBytes bytes =
            envelope_.Get(sizeof(letter) + payload.size());
        CopyBytes(BytesOf(letter), bytes.data());
        {
          // The listener finishes the send under this lock, so the payload is
          // read before then by more than the word of the network.
          std::lock_guard lock(mutex_);
          CopyBytes(payload, bytes.data() + sizeof(letter));
        }
        absl::Status status =
            backend_.Transfer(Channel::kControl, {{peer, bytes}}, {});
        if (status.ok() && then) status = then();
        if (!status.ok()) errors_.FailWithSymptom(operation(), status);
        std::lock_guard lock(mutex_);
        --errands_;
        settled_.notify_all();
      });
  if (!posted.ok()) return errors_.Fail(operation(), posted);
  ++errands_;
  ++peers_[peer].letters_sent;
}

void PointToPoint::Finish(Id id, const absl::Status& status) {
  auto node = pending_.extract(id);
  const std::shared_ptr<Batch> batch = std::move(node.mapped().batch);
  recorder_.FinishMessage(node.mapped().entry, status.ok(),
                          node.mapped().message.peer);
  if (!node.mapped().is_send) batch->source = node.mapped().message.peer;
  if (Tensor& tensor = node.mapped().message.tensor; !tensor.on_host()) {
    // Freeing device memory may wait for the whole device.
    reaper_.Post([tensor = std::move(tensor)] {}).IgnoreError();
  }
  node = {};
  batch->status.Update(status);
  if (--batch->unfinished == 0) {
    batch->completion.Finish(batch->status, callbacks_, batch->source);
  }
  settled_.notify_all();
}

void PointToPoint::Listen() {
  const absl::Status status =
      backend_.Listen([&](int peer, Bytes bytes) { return Read(peer, bytes); });
  std::unique_lock lock(mutex_);
  if (state_ == kClosed) return;
  lock.unlock();
  errors_.FailWithSymptom(kListening, status);

  // Whoever takes the lock after this sees the failure, and sends no more.
  lock.lock();
  settled_.wait(lock, [&] { return errands_ == 0; });
  while (receives_.PopAny()) {
  }
  while (!pending_.empty()) {
    const auto& [id, pending] = *pending_.begin();
    Finish(id, errors_.Interrupt(pending.Label()));
  }
}

absl::Status PointToPoint::Read(int peer, Bytes bytes) {
  Letter letter;
  if (bytes.size() < sizeof(letter)) return Malformed(peer);
  std::memcpy(&letter, bytes.data(), sizeof(letter));
  bytes.remove_prefix(sizeof(letter));
  if (letter.kind > Letter::kReserved) return Malformed(peer);
  if (letter.kind == Letter::kChunk) {
    WEFT_RETURN_IF_ERROR(TakeChunk(peer, letter));
  }

  std::lock_guard lock(mutex_);
  if (state_ == kClosed) return absl::OkStatus();
  if (letter.kind == Letter::kOffer) {
    if (letter.dtype > kAllDTypes.back()) return Malformed(peer);
    const size_t size = letter.count * SizeOf(letter.dtype);
    if (letter.is_inline && size > bytes.size()) return Malformed(peer);
    OnOffer(peer, letter, letter.is_inline ? bytes.first(size) : Bytes());
  } else if (letter.kind == Letter::kAccept) {
    WEFT_RETURN_IF_ERROR(OnAccept(peer, letter));
  } else if (letter.kind == Letter::kReserve) {
    WEFT_RETURN_IF_ERROR(OnReserve(peer, letter));
  } else if (letter.kind == Letter::kReserved) {
    WEFT_RETURN_IF_ERROR(OnReserved(peer, letter));
  }
  ++peers_[peer].letters_received;
  NoteIfGone(peer);
  return absl::OkStatus();
}

absl::Status PointToPoint::TakeChunk(int peer, const Letter& letter) {
  const Id id = letter.receive;
  std::unique_lock lock(mutex_);
  Pending* const found = Find(id, /*is_send=*/false, peer);
  if (found == nullptr || !found->matched ||
      (letter.direct != 0) != (found->reservation != nullptr)) {
    return Malformed(peer);
  }
  Pending& receive = *found;
  receive.direct = false;
  DeviceBackend::Reservation reservation = std::move(receive.reservation);
  const MutableBytes all = BytesIn(receive.message.tensor);
  const MutableBytes chunk =
      all.subspan(receive.received, ChunkSize(letter.direct));
  Device& device = receive.message.tensor.device();

  lock.unlock();
  WEFT_RETURN_IF_ERROR(
      ReceiveChunk(backend_, peer, device, chunk, std::move(reservation)));
  lock.lock();

  receive.received += chunk.size();
  if (receive.received == all.size()) Finish(id, absl::OkStatus());
  return absl::OkStatus();
}

void PointToPoint::OnFarewell(int rank, int64_t letters) {
  std::lock_guard lock(mutex_);
  peers_[rank].last_letter = letters;
  NoteIfGone(rank);
}

void PointToPoint::NoteIfGone(int peer) {
  Peer& state = peers_[peer];
  if (state.gone || state.last_letter != state.letters_received) return;
  state.gone = true;
  ++peers_gone_;
  for (const auto& [id, pending] : pending_) CheckPeerPresent(pending);
}

void PointToPoint::CheckPeerPresent(const Pending& pending) {
  // A rank finishes what was matched before it leaves.
  if (pending.matched) return;
  const int peer = pending.message.peer;
  if (peer != kAnySource) {
    if (peers_[peer].gone) errors_.FailWithout(pending.Label(), peer);
  } else if (peers_gone_ > 0 && peers_gone_ == backend_.size() - 1) {
    errors_.Fail(pending.Label(), absl::FailedPreconditionError(
                                      "every other rank has left the group"));
  }
}

void PointToPoint::RefuseOffer(int peer, const Letter& letter) {
  if (peer == backend_.rank()) return;
  errors_.FailWithout(Pending{{.peer = peer, .tag = letter.tag}}.Label(),
                      backend_.rank());
}

bool PointToPoint::idle() {
  std::lock_guard lock(mutex_);
  return std::ranges::none_of(pending_, [](const auto& entry) {
    return entry.second.is_send || entry.second.matched;
  });
}

std::vector<int64_t> PointToPoint::Close(absl::Duration timeout) {
  std::unique_lock lock(mutex_);
  state_ = kClosing;
  while (const std::optional<Id> id = receives_.PopAny()) {
    Finish(*id,
           errors_.Annotate(pending_[*id].Label(),
                            absl::CancelledError("the group was destroyed")));
  }
  while (const std::optional<Offer> offer = offers_.PopAny()) {
    RefuseOffer(offer->peer, offer->letter);
  }

  // Messages have deadlines of their own, but a last acceptance has none.
  settled_.wait(lock, [&] { return pending_.empty(); });
  const auto sent = [&] { return errands_ == 0; };
  if (!settled_.wait_until(lock, DeadlineAfter(timeout), sent)) {
    errors_.Fail("leaving", absl::DeadlineExceededError(
                                "a sender does not take its acknowledgement"));
    settled_.wait(lock, sent);
  }
  state_ = kClosed;

  std::vector<int64_t> letters;
  letters.reserve(peers_.size());
  for (const Peer& peer : peers_) letters.push_back(peer.letters_sent);
  return letters;
}

std::optional<LateCall> PointToPoint::FindLate() {
  std::lock_guard lock(mutex_);
  const Deadline now = Deadline::clock::now();
  std::optional<LateCall> first;
  for (const auto& [id, pending] : pending_) {
    const Batch& batch = *pending.batch;
    const Deadline late = batch.deadline - QueryLead(batch.timeout);
    if (late > now) {
      alarm_.Set(late);
    } else if (!first || batch.deadline < first->deadline) {
      first = {.operation = pending.Label(),
               .timeout = batch.timeout,
               .deadline = batch.deadline,
               .peer = pending.message.peer};
    }
  }
  return first;
}

std::vector<Waiting> PointToPoint::waiting() {
  constexpr size_t kMost = 16;
  std::vector<Waiting> oldest;
  std::lock_guard lock(mutex_);
  const Deadline now = Deadline::clock::now();
  for (const auto& [id, pending] : pending_) {
    if (oldest.size() == kMost) break;
    if (!pending.batch->completion.awaited()) continue;
    const Deadline start = pending.batch->deadline - pending.batch->timeout;
    oldest.push_back({.operation = pending.Label(),
                      .peer = pending.message.peer,
                      .duration = absl::FromChrono(now - start)});
  }
  return oldest;
}

}  // namespace weft
