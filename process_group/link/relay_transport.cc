#include "weft/process_group/link/relay_transport.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <list>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/strings/str_cat.h"
#include "weft/base/fork.h"
#include "weft/base/mutex.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/base/wire.h"
#include "weft/net/connection.h"
#include "weft/net/frame.h"
#include "weft/net/socket.h"
#include "weft/net/spinner.h"
#include "weft/net/token.h"
#include "weft/process_group/link/protocol.h"

namespace weft::relay {
namespace {

// How many buffers for arriving frames are kept for use again.
constexpr size_t kSpareBuffers = 32;

// A little over Transport::window, for costs and for credit not yet returned.
// What all peers may send to one stopped rank stays under the backlog at which
// the relay drops it, unless there are some 2,000 of them.
size_t PairWindow(size_t ranks) {
  return std::clamp<size_t>((192 << 20) / ranks, 128 << 10, kMaxPairWindow);
}

std::string_view AsText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Bytes AsBytes(std::string_view text) {
  return {reinterpret_cast<const std::byte*>(text.data()), text.size()};
}

// Callers write to the socket. Its thread writes what the socket had no room
// for, and reads all that comes, so that the relay never takes a rank that is
// computing for one that has stalled.
class RelayTransport final : public Transport {
 public:
  RelayTransport(int rank, int size, Endpoint relay,
                 std::unique_ptr<net::Connection> connection)
      : rank_(rank),
        size_(size),
        pair_window_(PairWindow(size)),
        relay_(std::move(relay)),
        connection_(std::move(connection)),
        socket_(connection_->socket()),
        peers_(size) {}

  ~RelayTransport() override { socket_.Shutdown(); }

  absl::Status Start() {
    if (congested_.get() < 0) return net::OutOfDescriptors("this process");
    WEFT_ASSIGN_OR_RETURN(thread_, StartThread("weft-relay", [this] {
                            const absl::Status status =
                                CatchOutOfMemory([&] { return Run(); });
                            const MutexLock lock(mutex_);
                            Fail(status);
                          }));
    return absl::OkStatus();
  }

  std::string name() const override { return "relay"; }
  bool wakes() const override { return true; }

  // Enough for 1 Gbit/s over an 80 ms round trip. In a large job, the traffic
  // is spread over more pairs.
  size_t window(int /*peer*/) const override { return LongLinkWindow(size_); }

  std::optional<size_t> Send(int peer, const Header& header,
                             Bytes payload) override {
    payload = payload.subspan(0, kMaxFrameData);
    const size_t cost = Cost(sizeof(Header) + payload.size());
    const MutexLock lock(mutex_);
    Peer& to = peers_[peer];
    if (!outbox_.empty() || to.uncredited + cost > pair_window_) {
      return std::nullopt;
    }
    Write(kFrame, rank_, static_cast<uint32_t>(peer), header, payload);
    to.uncredited += cost;
    to.last_frame = ++frames_sent_;
    return payload.size();
  }

  absl::Status Poll(Handler handler) override {
    if (!has_news_) return absl::OkStatus();
    MutexLock lock(mutex_);
    if (arrived_.empty()) return status_;
    // The thread only adds to the list, so this stays where it is.
    const Arrival& arrival = arrived_.front();
    lock.Unlock();
    Header header;
    std::memcpy(header.data(), arrival.frame.data(), sizeof(header));
    handler(static_cast<int>(arrival.peer), header,
            AsBytes(arrival.frame).subspan(sizeof(header)));
    lock.Lock();

    Peer& from = peers_[arrival.peer];
    from.consumed += Cost(arrival.frame.size());
    if (from.consumed >= pair_window_ / 8) {
      Write(kCredit, rank_, arrival.peer, static_cast<uint32_t>(from.consumed));
      from.held -= std::exchange(from.consumed, 0);
    }
    spare_.splice(spare_.begin(), arrived_, arrived_.begin());
    if (spare_.size() > kSpareBuffers) spare_.pop_back();
    has_news_ = !arrived_.empty() || !status_.ok();
    return absl::OkStatus();
  }

  // Once the relay has read a frame, it delivers it whatever the sender does.
  bool Flush(int peer, Filter /*matters*/) override {
    const MutexLock lock(mutex_);
    const uint64_t last_frame = peers_[peer].last_frame;
    if (last_frame > frames_queried_) {
      Write(kFlush, frames_sent_);
      frames_queried_ = frames_sent_;
    }
    return last_frame <= frames_confirmed_;
  }

 private:
  struct Peer {
    size_t uncredited = 0;    // Sent, and not known to be consumed.
    uint64_t last_frame = 0;  // Its number among all that were sent.
    size_t held = 0;          // Arrived, and not credited back.
    size_t consumed = 0;      // Of that, what has been handed on.
  };

  struct Arrival {
    uint32_t peer = 0;
    std::string frame;
  };

  static std::string_view Field(Bytes bytes) { return AsText(bytes); }
  template <typename T>
  static std::string_view Field(const T& value) {
    return AsText(BytesOf(value));
  }

  template <typename... T>
  void Write(const T&... fields) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    const bool was_congested = !outbox_.empty();
    outbox_.PushJoined({Field(fields)...});
    if (was_congested) return;
    // The thread meets the same error, and reports it.
    outbox_.Flush(socket_).IgnoreError();
    if (!outbox_.empty()) eventfd_write(congested_.get(), 1);
  }

  void Fail(const absl::Status& why) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    status_ = CatchOutOfMemory([&] {
      return absl::UnavailableError(absl::StrCat(
          "lost the relay at ", relay_.ToString(), " (", why.message(), ")"));
    });
    socket_.Shutdown();
    has_news_ = true;
    Wake();
  }

  // Returns what ended the connection.
  absl::Status Run() ABSL_LOCKS_EXCLUDED(mutex_) {
    net::Inbox inbox;
    net::Spinner spinner;
    std::array<pollfd, 2> watched = {
        {{.fd = socket_.fd(), .events = POLLIN},
         {.fd = congested_.get(), .events = POLLIN}}};
    pollfd& socket = watched[0];
    while (true) {
      int ready = 0;
      const auto wait = [&](int milliseconds) {
        ready = poll(watched.data(), watched.size(), milliseconds);
        return ready != 0;
      };
      spinner.Wait([&] { return wait(0); }, [&] { wait(-1); });
      if (ready < 0 && errno == EINTR) continue;
      if (ready < 0) return absl::ErrnoToStatus(errno, "poll");

      if ((socket.revents & ~POLLOUT) != 0) WEFT_RETURN_IF_ERROR(Read(inbox));
      if (watched[1].revents != 0 || (socket.revents & POLLOUT) != 0) {
        eventfd_t count = 0;
        eventfd_read(congested_.get(), &count);
        const MutexLock lock(mutex_);
        WEFT_RETURN_IF_ERROR(outbox_.Flush(socket_));
        socket.events = outbox_.empty() ? POLLIN : POLLIN | POLLOUT;
      }
      Wake();
    }
  }

  absl::Status Read(net::Inbox& inbox) ABSL_LOCKS_EXCLUDED(mutex_) {
    const absl::StatusOr<size_t> got =
        socket_.ReadSome(inbox.Space(), Deadline());
    if (absl::IsDeadlineExceeded(got.status())) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(got.status());
    inbox.Received(*got);
    while (true) {
      WEFT_ASSIGN_OR_RETURN(const std::optional<std::string_view> message,
                            inbox.Next(kProtocol.max_message_bytes));
      if (!message) return absl::OkStatus();
      if (!Accept(*message))
        return absl::DataLossError("a malformed frame came");
    }
  }

  // Returns whether the message made sense.
  bool Accept(std::string_view message) ABSL_LOCKS_EXCLUDED(mutex_) {
    WireReader reader(message);
    const uint8_t request = reader.U8();
    MutexLock lock(mutex_);
    if (request == kFlush) return reader.Read(frames_confirmed_).done();
    const uint32_t peer = reader.U32();
    if (peer >= size_ || reader.U32() != rank_) return false;
    if (request == kCredit) {
      const uint32_t credit = reader.U32();
      if (!reader.done() || credit > peers_[peer].uncredited) return false;
      peers_[peer].uncredited -= credit;
      return true;
    }
    const std::string_view frame = reader.Rest();
    peers_[peer].held += Cost(frame.size());
    if (request != kFrame || frame.size() < sizeof(Header) ||
        peers_[peer].held > pair_window_) {
      return false;
    }
    std::list<Arrival> one;
    if (!spare_.empty()) one.splice(one.end(), spare_, spare_.begin());
    lock.Unlock();
    Arrival& arrival = one.empty() ? one.emplace_back() : one.front();
    arrival.peer = peer;
    arrival.frame.assign(frame);
    lock.Lock();
    arrived_.splice(arrived_.end(), one);
    has_news_ = true;
    return true;
  }

  const uint32_t rank_;
  const uint32_t size_;
  const size_t pair_window_;
  const Endpoint relay_;
  const std::unique_ptr<net::Connection> connection_;
  const net::Socket& socket_;
  // Tells the thread that the outbox has something left to write.
  const CloseOnForkDescriptor congested_ = CloseOnForkDescriptor::Open(
      [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); });
  std::atomic<bool> has_news_ = false;  // A frame, or an error.

  Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<Peer> peers_ ABSL_GUARDED_BY(mutex_);
  net::Outbox outbox_ ABSL_GUARDED_BY(mutex_);
  std::list<Arrival> arrived_ ABSL_GUARDED_BY(mutex_);
  std::list<Arrival> spare_ ABSL_GUARDED_BY(mutex_);
  // Of the frames sent, how many a flush has followed, and how many its echo.
  uint64_t frames_sent_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t frames_queried_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t frames_confirmed_ ABSL_GUARDED_BY(mutex_) = 0;

  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Transport>> Connect(const Rendezvous& rendezvous,
                                                   const Endpoint& relay,
                                                   std::string_view token) {
  // Rank 0's random name keeps this job apart from every other.
  WEFT_ASSIGN_OR_RETURN(const std::string proposal, NewToken());
  WEFT_ASSIGN_OR_RETURN(
      const auto rooms,
      rendezvous.AllGather("room", rendezvous.rank() == 0 ? proposal : ""));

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

  auto transport = std::make_shared<RelayTransport>(
      rendezvous.rank(), rendezvous.size(), relay, std::move(connection));
  WEFT_RETURN_IF_ERROR(transport->Start());
  // The relay drops what is sent to a rank that has not joined.
  WEFT_RETURN_IF_ERROR(rendezvous.AllGather("seated", "").status());
  return transport;
}

}  // namespace weft::relay
