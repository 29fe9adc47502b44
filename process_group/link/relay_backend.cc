#include "weft/process_group/link/relay_backend.h"

#include <algorithm>
#include <array>
#include <condition_variable>
#include <deque>
#include <list>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/base/wire.h"
#include "weft/net/connection.h"
#include "weft/net/token.h"
#include "weft/process_group/core/backlog.h"
#include "weft/process_group/link/protocol.h"

namespace weft::relay {
namespace {

// Credit is returned in lots of this size.
constexpr size_t kCreditLot = 256 << 10;

// What a frame takes of the window, so that tiny ones cannot pile up either.
constexpr size_t Cost(size_t data_size) { return data_size + 64; }

std::string_view AsText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Bytes AsBytes(std::string_view text) {
  return {reinterpret_cast<const std::byte*>(text.data()), text.size()};
}

class RelayBackend final : public Backend {
 public:
  RelayBackend(int rank, int size, Endpoint relay,
               std::unique_ptr<net::Connection> connection)
      : Backend(rank, size),
        relay_(std::move(relay)),
        connection_(std::move(connection)),
        // On top of the promised window: credit not yet returned, and costs.
        window_(send_window() + send_window() / 64 + 2 * kCreditLot),
        flows_(size) {}

  ~RelayBackend() override { connection_->Close(); }

  absl::Status Start() {
    WEFT_ASSIGN_OR_RETURN(reader_,
                          StartThread("weft-relay", [this] { Read(); }));
    return absl::OkStatus();
  }

  std::string name() const override { return "relay"; }

  // Enough for 1 Gbit/s over an 80 ms round trip. In a large group, the traffic
  // is spread over more pairs.
  size_t send_window() const override {
    return std::clamp<size_t>((160 << 20) / size(), 256 << 10, 10 << 20);
  }

  absl::Status Transfer(Channel channel, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    Backlog<Outgoing> to_send(sends);
    Backlog<Incoming> to_receive(receives);
    const auto index = static_cast<uint8_t>(channel);
    Lock lock(mutex_);
    while (status_.ok() && !(to_send.empty() && to_receive.empty())) {
      const uint64_t seen = events_;
      to_send.Advance(
          [&](Outgoing& message) { return Push(lock, index, message); });
      to_receive.Advance(
          [&](Incoming& message) { return Pull(lock, index, message); });
      if (events_ == seen && status_.ok()) changed_[index].wait(lock);
    }
    return to_send.empty() && to_receive.empty() ? absl::OkStatus() : status_;
  }

  absl::Status Listen(LetterHandler handler) override {
    constexpr auto kIndex = static_cast<uint8_t>(Channel::kControl);
    std::array<std::byte, kMaxControlSize> letter = {};
    while (true) {
      Lock lock(mutex_);
      changed_[kIndex].wait(lock,
                            [&] { return !status_.ok() || !writers_.empty(); });
      WEFT_RETURN_IF_ERROR(status_);
      Incoming message = {writers_.front(), absl::MakeSpan(letter)};
      writers_.pop_front();
      Pull(lock, kIndex, message);
      lock.unlock();
      WEFT_RETURN_IF_ERROR(handler(message.peer, letter));
    }
  }

  void Abort() override {
    std::lock_guard lock(mutex_);
    Fail(BackendAborted());
  }

  // Once the relay has read a frame, it delivers it whatever the sender does.
  void Flush(Deadline deadline) override {
    connection_->Send(WireWriter().U8(kFlush).view(), deadline).IgnoreError();
    Lock lock(mutex_);
    changed_[0].wait_until(lock, deadline,
                           [&] { return flushed_ || !status_.ok(); });
  }

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Piece {
    std::string data;
    bool ends_message = false;
  };

  // One channel, to and from one peer.
  struct Flow {
    size_t uncredited = 0;  // Sent, and not known to be consumed.
    std::list<Piece> arrived;
    size_t held = 0;      // Arrived, and not credited back.
    size_t consumed = 0;  // Of that, what has been handed on.
  };

  // These need the lock. Those that take it let go of it while they work, and
  // count that as an event, since more may have become possible.

  void Fail(const absl::Status& status) {
    status_.Update(status);
    connection_->Close();
    for (std::condition_variable& changed : changed_) changed.notify_all();
  }

  void Lose(const absl::Status& why) {
    Fail(absl::UnavailableError(absl::StrCat(
        "lost the relay at ", relay_.ToString(), " (", why.message(), ")")));
  }

  bool Forward(Lock& lock, int peer, Frame kind, uint8_t channel, Bytes data) {
    lock.unlock();
    const absl::Status status = connection_->Send(WireWriter()
                                                      .U8(kForward)
                                                      .U32(peer)
                                                      .U8(kind)
                                                      .U8(channel)
                                                      .Raw(AsText(data))
                                                      .view(),
                                                  Never());
    lock.lock();
    ++events_;
    if (!status.ok()) Lose(status);
    return status.ok();
  }

  // Each moves at most one frame, and returns whether the message is finished.

  bool Push(Lock& lock, uint8_t channel, Outgoing& message) {
    Flow& flow = flows_[message.peer][channel];
    const Bytes data = message.data.subspan(0, kMaxFrameData);
    if (flow.uncredited + Cost(data.size()) > window_) return false;
    flow.uncredited += Cost(data.size());
    message.data.remove_prefix(data.size());
    const bool last = message.data.empty();
    return Forward(lock, message.peer, last ? kLast : kMore, channel, data) &&
           last;
  }

  bool Pull(Lock& lock, uint8_t channel, Incoming& message) {
    Flow& flow = flows_[message.peer][channel];
    if (flow.arrived.empty()) return false;
    const Piece piece = std::move(flow.arrived.front());
    flow.arrived.pop_front();
    if (piece.data.size() > message.data.size()) {
      Fail(absl::DataLossError(
          "a message through the relay overran its receive"));
      return false;
    }
    lock.unlock();
    CopyBytes(AsBytes(piece.data), message.data.data());
    message.data.remove_prefix(piece.data.size());
    lock.lock();
    ++events_;

    flow.consumed += Cost(piece.data.size());
    if (flow.consumed >= kCreditLot) {
      const auto credit =
          static_cast<uint32_t>(std::exchange(flow.consumed, 0));
      flow.held -= credit;
      Forward(lock, message.peer, kCredit, channel, BytesOf(credit));
    }
    return piece.ends_message;
  }

  void Read() {
    while (true) {
      const absl::StatusOr<std::string_view> message =
          connection_->Receive(Never());
      if (message.ok() && Accept(*message)) continue;
      std::lock_guard lock(mutex_);
      return Lose(message.ok() ? absl::DataLossError("a malformed frame came")
                               : message.status());
    }
  }

  // Returns whether the message made sense.
  bool Accept(std::string_view message) {
    WireReader reader(message);
    if (reader.U8() == kFlush) {
      std::lock_guard lock(mutex_);
      flushed_ = true;
      changed_[0].notify_all();
      return true;
    }
    const uint32_t peer = reader.U32();
    const uint8_t kind = reader.U8();
    const uint8_t channel = reader.U8();
    const uint32_t credit = kind == kCredit ? reader.U32() : 0;
    Piece piece = {std::string(reader.Rest()), kind == kLast};
    if (!reader.ok() || peer >= flows_.size() || channel >= kChannels)
      return false;

    {
      std::lock_guard lock(mutex_);
      Flow& flow = flows_[peer][channel];
      if (kind == kCredit) {
        if (credit > flow.uncredited) return false;
        flow.uncredited -= credit;
      } else {
        flow.held += Cost(piece.data.size());
        if (flow.held > window_) return false;
        flow.arrived.push_back(std::move(piece));
        if (static_cast<Channel>(channel) == Channel::kControl) {
          writers_.push_back(static_cast<int>(peer));
        }
      }
      ++events_;
    }
    changed_[channel].notify_all();
    return true;
  }

  const Endpoint relay_;
  const std::unique_ptr<net::Connection> connection_;
  const size_t window_;

  std::mutex mutex_;
  std::array<std::condition_variable, kChannels> changed_;
  uint64_t events_ = 0;
  absl::Status status_;
  std::vector<std::array<Flow, kChannels>> flows_;  // For each peer.
  std::deque<int> writers_;  // Who wrote each letter that has arrived.
  bool flushed_ = false;

  std::jthread reader_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
    const Rendezvous& rendezvous, const Endpoint& relay,
    std::string_view token) {
  // Rank 0's random name keeps this group apart from every other, of any job.
  WEFT_ASSIGN_OR_RETURN(const std::string proposal, NewToken());
  WEFT_ASSIGN_OR_RETURN(const auto rooms,
                        rendezvous.AllGather("room", proposal));

  // The relay has just answered as the store, so if it is not there now, it is
  // gone rather than late.
  constexpr absl::Duration kDialTime = absl::Seconds(30);
  const Deadline deadline = rendezvous.deadline();
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<net::Connection> connection,
      net::Connection::Open(kProtocol, relay, token,
                            std::min(TimeUntil(deadline), kDialTime),
                            rendezvous.timeout()));
  WEFT_RETURN_IF_ERROR(connection->Send(
      WireWriter().U8(kJoin).U32(rendezvous.rank()).Raw(rooms[0]).view(),
      deadline));
  WEFT_RETURN_IF_ERROR(connection->Receive(deadline).status());

  auto backend = std::make_unique<RelayBackend>(
      rendezvous.rank(), rendezvous.size(), relay, std::move(connection));
  WEFT_RETURN_IF_ERROR(backend->Start());
  // The relay drops what is sent to a rank that has not joined.
  WEFT_RETURN_IF_ERROR(rendezvous.AllGather("seated", "").status());
  return backend;
}

}  // namespace weft::relay
