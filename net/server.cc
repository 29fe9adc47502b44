// GCC warns that ThreadSanitizer ignores Asio's fences. Nothing here relies on
// them: one thread runs every handler.
#if defined(__SANITIZE_THREAD__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wtsan"
#endif

#include "weft/net/server.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <exception>
#include <list>
#include <optional>
#include <set>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "asio/buffer.hpp"
#include "asio/io_context.hpp"
#include "asio/posix/basic_stream_descriptor.hpp"
#include "asio/post.hpp"
#include "asio/steady_timer.hpp"
#include "weft/base/deadline.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/net/address.h"
#include "weft/net/frame.h"
#include "weft/net/handshake.h"
#include "weft/net/memory_budget.h"
#include "weft/net/resolve.h"
#include "weft/net/shared_part.h"
#include "weft/net/socket.h"
#include "weft/net/spinner.h"

namespace weft::net {
namespace {

constexpr absl::Duration kLinger = absl::Seconds(1);
constexpr absl::Duration kAcceptPause = absl::Milliseconds(20);

// How many clients are accepted before the others have their turn.
constexpr size_t kAcceptBatch = 64;

// What an idle connection holds: its first buffer, and about as much again here
// and in Asio.
constexpr size_t kConnectionBytes = Inbox::kFirstBufferBytes + 1536;

// Naming the executor's type spares each operation a type-erased copy.
using Executor = asio::io_context::executor_type;
using Stream = asio::posix::basic_stream_descriptor<Executor>;
using Timer = asio::steady_timer::rebind_executor<Executor>::other;

// A socket that the event loop can wait on. Asio only borrows the descriptor,
// since opening and closing it must be atomic with respect to fork().
struct WatchedSocket {
  WatchedSocket(asio::io_context& io, Socket owned)
      : socket(std::move(owned)), stream(io), timer(io) {}
  ~WatchedSocket() { stream.release(); }

  asio::error_code Register() {
    asio::error_code error;
    // NOLINTNEXTLINE(bugprone-unused-return-value): it is `error`, or void.
    stream.assign(socket.fd(), error);
    return error;
  }

  Socket socket;
  Stream stream;
  Timer timer;
};

absl::StatusOr<Socket> Listen(const Server::Options& options,
                              std::string_view name) {
  WEFT_ASSIGN_OR_RETURN(
      const std::vector<SocketAddress> addresses,
      options.resolve_timeout
          ? ResolveWithin(options.endpoint, *options.resolve_timeout)
          : Resolve(options.endpoint, Never()));
  absl::Status first_error;
  for (const SocketAddress& address : addresses) {
    const Endpoint numeric = address.ToEndpoint();
    if (options.token.empty() && !IsLoopback(numeric.host)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the ", name, " will not listen on ", numeric.ToString(),
          " without a token, since other hosts could reach it; give every rank "
          "the same secret in WEFT_TOKEN, or listen on 127.0.0.1"));
    }
    absl::StatusOr<Socket> socket = Socket::Listen(address, options.ports);
    // Taking the name's next address would leave two servers behind one name.
    if (socket.ok() || absl::IsAlreadyExists(socket.status())) return socket;
    first_error.Update(socket.status());
  }
  return first_error;
}

}  // namespace

// Between Start() and the destructor, only the loop's own thread touches it.
class Server::Loop final : public Peers {
 public:
  Loop(Options options, std::vector<Offer> offers, Socket listener)
      : options_(std::move(options)),
        max_strangers_(std::min<size_t>(options_.max_strangers,
                                        GetDescriptorLimits().hard / 4)),
        listener_(io_, std::move(listener)) {
    for (Offer& offer : offers) {
      protocols_.push_back(offer.protocol);
      MemoryBudget* const budget = offer.service->budget();
      services_.push_back({std::move(offer.service), budget});
    }
  }

  ~Loop() override {
    io_.stop();
    if (thread_.joinable()) thread_.join();
    listener_.socket.Shutdown();
    Flush();
  }

  absl::Status Start() {
    if (const asio::error_code error = listener_.Register()) {
      return absl::ErrnoToStatus(error.value(), "cannot watch the listener");
    }
    if (!HoldSpare()) return OutOfDescriptors("this process");
    AwaitClient();
    WEFT_ASSIGN_OR_RETURN(thread_,
                          StartThread("weft-server", [this] { Run(); }));
    return absl::OkStatus();
  }

  void Send(PeerId id, std::string_view message) override {
    SendShared(id, message, {});
  }

  void SendShared(PeerId id, std::string_view message,
                  absl::Span<const SharedPart> parts) override {
    const auto found = peers_.find(id);
    if (found == peers_.end()) return;
    Peer& peer = *found->second;
    if (peer.dropped) return;
    size_t backlog = peer.outbox.size() + message.size();
    for (const SharedPart& part : parts) backlog += part.bytes->size();
    if (backlog > options_.max_backlog_bytes) return Drop(peer);
    peer.outbox.PushShared(message, parts);
    Schedule(peer);
    if (!peer.account) return;
    ChargeOutput(peer);
    ShedOutput(peer.account->served);
  }

  bool IsConnected(PeerId id) const override {
    const auto found = peers_.find(id);
    return found != peers_.end() && !found->second->dropped;
  }

 private:
  struct Peer;

  // A service, and those of its peers that bear on its budget.
  struct Served {
    std::shared_ptr<Service> service;
    MemoryBudget* budget = nullptr;
    // Those with output queued, in the order in which they last had none.
    std::list<Peer*> behind;
    // Those whose large request waits for room, in the order in which it came.
    std::deque<PeerId> paused;
  };

  // What one peer takes of a budget.
  struct Account {
    explicit Account(Served& of)
        : served(of),
          connection(*of.budget, MemoryBudget::kState),
          input(*of.budget, MemoryBudget::kInput),
          output(*of.budget, MemoryBudget::kOutput) {
      connection.Set(kConnectionBytes);
    }

    Served& served;
    MemoryBudget::Charge connection;
    MemoryBudget::Charge input;
    MemoryBudget::Charge output;
    std::optional<std::list<Peer*>::iterator> place;  // In served.behind.
  };

  // Shared with its pending operations, so that their buffers outlive them.
  struct Peer : WatchedSocket, std::enable_shared_from_this<Peer> {
    using WatchedSocket::WatchedSocket;

    PeerId id = 0;
    Hello hello;  // Once admitted.
    Inbox inbox;
    Outbox outbox;
    std::optional<Account> account;  // If its service has a budget.
    bool admitted = false;
    bool scheduled = false;  // Is in scheduled_.
    bool congested = false;  // Is waiting for room in the socket.
    bool paused = false;     // Is waiting for room in the budget.
    bool dropped = false;
    // For how long it has been seen to owe the rest of a message, and to leave
    // its socket full. Counted in check-ups, so that a server which was itself
    // stopped blames nobody.
    absl::Duration slow_to_write;
    absl::Duration slow_to_read;
  };
  using PeerPtr = std::shared_ptr<Peer>;

  void Run() {
    Spinner spinner;
    while (!io_.stopped()) {
      spinner.Wait([this] { return io_.poll() > 0; },
                   [this] { io_.run_one(); });
    }
  }

  void AwaitClient() {
    listener_.stream.async_wait(Stream::wait_read,
                                [this](asio::error_code) { Accept(); });
  }

  // Takes several at once, or a busy server would take one for each round of
  // all its clients. A batch must not push out those whose hello is unread.
  void Accept() {
    const size_t batch =
        std::clamp<size_t>(max_strangers_ / 4, 1, kAcceptBatch);
    for (size_t accepted = 0; accepted < batch; ++accepted) {
      absl::StatusOr<Socket> socket = listener_.socket.Accept();
      if (accepted == 0 && absl::IsResourceExhausted(socket.status())) {
        spare_.Close();
        socket = listener_.socket.Accept();
      }
      if (socket.ok()) {
        BeginHandshake(*std::move(socket));
      } else if (accepted > 0 || absl::IsNotFound(socket.status())) {
        break;
      } else {
        return PauseAccepting();
      }
    }
    AwaitClient();
  }

  void PauseAccepting() {
    // Clients wait in the kernel's queue, while those who hold a descriptor
    // get a last moment to say who they are.
    listener_.timer.expires_at(DeadlineAfter(kAcceptPause));
    listener_.timer.async_wait([this](asio::error_code) {
      DropStrangers();
      Settle();
      AwaitClient();
    });
  }

  // Keeps one descriptor back, with which to tell clients that there are no
  // more. Returns whether there is one.
  bool HoldSpare() {
    if (spare_.get() < 0) {
      spare_ =
          CloseOnForkDescriptor::Open([] { return eventfd(0, EFD_CLOEXEC); });
    }
    return spare_.get() >= 0;
  }

  void BeginHandshake(Socket socket) {
    const auto peer = std::make_shared<Peer>(io_, std::move(socket));
    if (peer->Register()) return;
    // A real client among them dials again.
    if (!strangers_.empty() && strangers_.size() >= max_strangers_) {
      Drop(*peers_.at(*strangers_.begin()));
      Settle();
    }
    peer->id = ++last_id_;
    peers_.emplace(peer->id, peer);
    strangers_.insert(peer->id);
    allowance_.Cover(peers_.size());
    peer->timer.expires_at(DeadlineAfter(options_.handshake_timeout));
    peer->timer.async_wait([this, peer](asio::error_code) {
      if (!peer->admitted) Drop(*peer);
      Settle();
    });
    Read(peer);
  }

  void DropStrangers() {
    for (const PeerId id : strangers_) Drop(*peers_.at(id));
  }

  void ScheduleCheckUp(Peer& peer) {
    peer.timer.expires_at(
        DeadlineAfter(ProbeInterval(peer.hello.liveness_timeout)));
    peer.timer.async_wait(
        [this, peer = peer.shared_from_this()](asio::error_code) {
          if (peer->dropped) return;
          if (CheckUp(*peer)) return ScheduleCheckUp(*peer);
          Drop(*peer);
          Settle();
        });
  }

  // Returns whether to keep the peer.
  bool CheckUp(Peer& peer) const {
    const absl::Duration liveness_timeout = peer.hello.liveness_timeout;
    const absl::Duration interval = ProbeInterval(liveness_timeout);
    if (peer.paused && peer.socket.HasEnded()) return false;  // No read tells.
    if (!peer.inbox.empty() && !peer.paused) peer.slow_to_write += interval;
    if (peer.congested) peer.slow_to_read += interval;
    // Most of the first interval may have passed before the stall began.
    return std::max(peer.slow_to_write, peer.slow_to_read) - interval <
               std::max(liveness_timeout, options_.stall_timeout) &&
           !peer.socket.IsCutOff(liveness_timeout);
  }

  void Read(const PeerPtr& peer) {
    if (peer->dropped) return;
    const absl::Span<char> space = peer->inbox.Space();
    peer->stream.async_read_some(
        asio::buffer(space.data(), space.size()),
        [this, peer](asio::error_code error, size_t bytes) {
          peer->inbox.Received(bytes);
          if (error || !Serve(*peer)) Drop(*peer);
          const bool may_read =
              peer->dropped || !peer->account || ChargeInput(*peer);
          // News for many peers waits for the other reads that are ready, which
          // often bring more for the same ones, as when ranks meet.
          if (scheduled_.size() > 1) {
            asio::post(io_, [this] { Settle(); });
          } else {
            Settle();
          }
          if (may_read) Read(peer);
        });
  }

  // Pays for all of a large request before reading on, so that those which have
  // begun can always finish. Returns false if the peer has to wait. Then it is
  // ResumeInput that reads on, possibly before this returns.
  bool ChargeInput(Peer& peer) {
    Account& account = *peer.account;
    const size_t awaited = peer.inbox.awaited_bytes();
    const bool large = awaited > Inbox::kFirstBufferBytes;
    if (large && awaited == account.input.bytes()) return true;
    // Nothing follows a large request in its buffer, which it fills. So what is
    // left now fits the first size.
    peer.inbox.Resize(Inbox::kFirstBufferBytes);
    account.input.Set(0);
    if (large) {
      peer.paused = true;
      account.served.paused.push_back(peer.id);
    }
    ResumeInput(account.served);
    return !large;
  }

  void ResumeInput(Served& served) {
    for (; !served.paused.empty(); served.paused.pop_front()) {
      const auto found = peers_.find(served.paused.front());
      if (found == peers_.end() || found->second->dropped) continue;
      Peer& peer = *found->second;
      const size_t awaited = peer.inbox.awaited_bytes();
      if (!served.budget->HasRoomForInput(awaited)) return;
      peer.account->input.Set(awaited);
      peer.inbox.Resize(awaited);
      peer.paused = false;
      Read(found->second);
      ShedOutput(served);
    }
  }

  // Follows each change to the outbox.
  static void ChargeOutput(Peer& peer) {
    Account& account = *peer.account;
    std::list<Peer*>& behind = account.served.behind;
    if (!peer.outbox.empty()) {
      account.output.Set(peer.outbox.memory_bytes());
      if (!account.place) account.place = behind.insert(behind.end(), &peer);
      return;
    }
    peer.outbox.Reset();
    account.output.Set(0);
    if (account.place) behind.erase(*account.place);
    account.place.reset();
  }

  // Gets back within the budget. Only a peer whose socket is full is dropped.
  void ShedOutput(Served& served) {
    while (served.budget->exceeded() && !served.behind.empty()) {
      Peer& peer = *served.behind.front();
      Flush(peer);
      if (!peer.outbox.empty()) Drop(peer);
    }
  }

  // Handles every whole message. Returns whether to keep the peer.
  bool Serve(Peer& peer) {
    while (!peer.dropped) {
      const auto next = peer.inbox.Next(
          peer.admitted ? protocols_[peer.hello.protocol].max_message_bytes
                        : kMaxHandshakeBytes);
      if (!next.ok()) return false;
      const std::optional<std::string_view> message = *next;
      if (!message.has_value()) return true;
      peer.slow_to_write = absl::ZeroDuration();
      if (!(peer.admitted ? services_[peer.hello.protocol].service->OnMessage(
                                peer.id, *message, *this)
                          : Admit(peer, *message))) {
        return false;
      }
    }
    return false;
  }

  bool Admit(Peer& peer, std::string_view hello) {
    std::optional<absl::Status> verdict =
        JudgeHello(hello, protocols_, options_.token, peer.hello);
    if (!verdict.has_value()) return false;
    if (verdict->ok() && !HoldSpare()) {
      // With the strangers' descriptors, there is room when it dials again.
      if (strangers_.size() > 1) {
        DropStrangers();
        return false;
      }
      verdict = OutOfDescriptors("the server");
    }
    if (verdict->ok()) verdict = OpenAccount(peer);
    // A new socket has room for this, so a refusal leaves before the close.
    peer.outbox.Push(EncodeVerdict(*verdict));
    Flush(peer);
    if (!verdict->ok()) return false;
    peer.admitted = true;
    strangers_.erase(peer.id);
    peer.socket.SetLivenessTimeout(peer.hello.liveness_timeout);
    ScheduleCheckUp(peer);
    return true;
  }

  absl::Status OpenAccount(Peer& peer) {
    Served& served = services_[peer.hello.protocol];
    if (served.budget == nullptr) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(
        served.budget->CheckState(kConnectionBytes, "one more client"));
    peer.account.emplace(served);
    return absl::OkStatus();
  }

  void Flush(Peer& peer) {
    if (peer.congested) return;
    if (!peer.outbox.Flush(peer.socket).ok()) return Drop(peer);
    if (peer.account) ChargeOutput(peer);
    if (!peer.outbox.empty()) {
      peer.congested = true;
      peer.stream.async_wait(
          Stream::wait_write,
          [this, peer = peer.shared_from_this()](asio::error_code) {
            peer->congested = false;
            peer->slow_to_read = absl::ZeroDuration();
            if (!peer->dropped) Schedule(*peer);
            Settle();
          });
    }
  }

  void Drop(Peer& peer) {
    if (std::exchange(peer.dropped, true)) return;
    peer.outbox.Reset();
    if (peer.account) ChargeOutput(peer);
    Schedule(peer);
  }

  void Schedule(Peer& peer) {
    if (!std::exchange(peer.scheduled, true)) {
      scheduled_.push_back(peer.shared_from_this());
    }
  }

  // Does the writes and closes that a handler has asked for. Putting them off
  // until here gives each peer one write for a batch of messages, and means
  // that the service is never re-entered.
  void Settle() {
    // NOLINTNEXTLINE(modernize-loop-convert): the body adds to scheduled_.
    for (size_t i = 0; i < scheduled_.size(); ++i) {
      const PeerPtr peer = std::move(scheduled_[i]);
      peer->scheduled = false;
      if (!peer->dropped) {
        Flush(*peer);
        continue;
      }
      peers_.erase(peer->id);
      strangers_.erase(peer->id);
      peer->timer.cancel();
      peer->stream.release();
      if (!peer->admitted) continue;
      Served& served = services_[peer->hello.protocol];
      peer->account.reset();
      served.service->OnClose(peer->id, *this);
      ResumeInput(served);
    }
    scheduled_.clear();
  }

  // Closing a socket with unread input resets the connection, and discards
  // output that has not been acknowledged. No event marks an acknowledgement,
  // hence the polling.
  void Flush() {
    const Deadline deadline = DeadlineAfter(kLinger);
    while (true) {
      std::erase_if(peers_, [](const auto& item) {
        Peer& peer = *item.second;
        // An empty write tells whether the connection has been reset.
        return !peer.socket.WriteSome("").ok() ||
               !peer.outbox.Flush(peer.socket).ok() ||
               (peer.outbox.empty() && peer.socket.Delivered());
      });
      if (peers_.empty() || HasPassed(deadline)) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  const Options options_;
  const size_t max_strangers_;
  std::vector<Protocol> protocols_;
  std::vector<Served> services_;
  asio::io_context io_{1};
  WatchedSocket listener_;
  std::unordered_map<PeerId, PeerPtr> peers_;
  std::set<PeerId> strangers_;  // Not yet admitted; the oldest is first.
  CloseOnForkDescriptor spare_;
  std::vector<PeerPtr> scheduled_;
  PeerId last_id_ = 0;
  DescriptorAllowance allowance_;
  std::jthread thread_;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(
    Options options, std::vector<Offer> offers) {
  WEFT_RETURN_IF_ERROR(CheckTokenSize(options.token));
  WEFT_ASSIGN_OR_RETURN(Socket listener,
                        Listen(options, offers[0].protocol.name));
  Endpoint endpoint = listener.local_endpoint();
  try {
    auto loop = std::make_unique<Loop>(std::move(options), std::move(offers),
                                       std::move(listener));
    WEFT_RETURN_IF_ERROR(loop->Start());
    return absl::WrapUnique(new Server(endpoint, std::move(loop)));
  } catch (const std::exception& error) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "cannot serve on ", endpoint.ToString(), " (", error.what(),
        "): most likely ", OutOfDescriptors("this process").message()));
  }
}

Server::Server(Endpoint endpoint, std::unique_ptr<Loop> loop)
    : endpoint_(std::move(endpoint)), loop_(std::move(loop)) {}

Server::~Server() {
  // A child shares the parent's epoll set, and must not remove sockets from it.
  if (origin_.inherited()) Abandon(std::move(loop_));
}

}  // namespace weft::net
