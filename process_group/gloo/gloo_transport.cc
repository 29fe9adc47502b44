#include "weft/process_group/gloo/gloo_transport.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <thread>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "weft/base/fork.h"
#include "weft/base/mutex.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"
#include "weft/net/resolve.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/gloo/connection.h"
#include "weft/process_group/gloo/connector.h"

namespace weft::gloo {
namespace {

// How long frames may lie in a socket while no call polls for them.
constexpr absl::Duration kUnattendedTime = absl::Milliseconds(10);
// No event tells of an acknowledgement, so a flush looks again this often.
constexpr absl::Duration kFlushInterval = absl::Milliseconds(1);

// A connection has two buffers of this size, so it is less in a large job.
size_t MaxPayload(size_t ranks) {
  return std::clamp<size_t>(std::bit_floor((32 << 20) / ranks), 16 << 10,
                            512 << 10);
}

void Control(const CloseOnForkDescriptor& epoll, int fd, uint32_t events,
             int peer = 0) {
  epoll_event event = {.events = events, .data = {.fd = peer}};
  epoll_ctl(epoll.get(), EPOLL_CTL_MOD, fd, &event);
}

absl::Status Add(const CloseOnForkDescriptor& epoll, int fd, uint32_t events,
                 int peer = 0) {
  epoll_event event = {.events = events, .data = {.fd = peer}};
  return epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) == 0
             ? absl::OkStatus()
             : absl::ErrnoToStatus(errno, "watching a socket");
}

CloseOnForkDescriptor NewEpoll() {
  return CloseOnForkDescriptor::Open(
      [] { return epoll_create1(EPOLL_CLOEXEC); });
}

// Whoever polls reads and writes the sockets. The transport's own thread makes
// connections, and watches the sockets only while nobody else does: it wakes a
// caller that has gone to sleep, and polls for a rank that is computing, so
// that a peer which is leaving need not wait for that rank's next call.
class GlooTransport final : public Transport {
 public:
  explicit GlooTransport(const Options& options)
      : engine_(options.engine),
        timeout_(options.timeout),
        size_(options.size),
        cluster_(options.cluster),
        peers_(options.size) {}

  ~GlooTransport() override {
    stopping_ = true;
    Interrupt();
  }

  absl::Status Start(Options options) {
    if (std::min({sockets_.get(), alarm_.get(), interrupt_->get()}) < 0) {
      return net::OutOfDescriptors("this process");
    }
    WEFT_RETURN_IF_ERROR(Add(alarm_, sockets_.get(), EPOLLIN | EPOLLONESHOT));
    WEFT_ASSIGN_OR_RETURN(const auto addresses,
                          net::Resolve({options.address, 0}, Never()));
    WEFT_ASSIGN_OR_RETURN(net::Socket listener,
                          net::Socket::Listen(addresses[0], options.ports));
    WEFT_ASSIGN_OR_RETURN(
        std::unique_ptr<Directory> directory,
        Directory::Open(std::move(options.store), options.rank,
                        {options.address, listener.local_endpoint().port},
                        std::move(options.background),
                        [fd = interrupt_] { eventfd_write(fd->get(), 1); }));
    // Sooner than the call's deadline, whose error could not name the address.
    connector_.emplace(options.rank, std::move(listener), std::move(directory),
                       timeout_ * 3 / 4);
    WEFT_ASSIGN_OR_RETURN(thread_, StartThread("weft-gloo", [this] {
                            const absl::Status status =
                                CatchOutOfMemory([&] { return Run(); });
                            const MutexLock lock(mutex_);
                            status_ = status;
                            Wake();
                          }));
    return absl::OkStatus();
  }

  std::string name() const override { return "gloo"; }
  bool wakes() const override { return true; }
  bool needs_polling() const override { return busy_pairs_ > 0; }

  // On a short link, running ahead only pushes the data out of the cache.
  size_t window(int peer) const override {
    return std::ranges::binary_search(cluster_, peer) ? 0
                                                      : LongLinkWindow(size_);
  }

  std::optional<size_t> Send(int peer, const Header& header,
                             Bytes payload) override {
    const MutexLock lock(mutex_);
    Connection* const connection = peers_[peer].connection.get();
    if (connection == nullptr) {
      if (!peers_[peer].wanted) Request(peer, /*wanted=*/true);
      return std::nullopt;
    }
    if (connection->pair().busy()) return std::nullopt;
    const size_t taken = connection->Write(header, payload);
    if (connection->pair().busy()) {
      ++busy_pairs_;
      Control(sockets_, connection->fd(), EPOLLIN | EPOLLOUT, peer);
    }
    return taken;
  }

  absl::Status Poll(Handler handler) override {
    return PollInPlace(handler, [](auto&&...) { return nullptr; });
  }

  absl::Status PollInPlace(Handler handler, Placer placer) override {
    polled_.store(true, std::memory_order_relaxed);
    const MutexLock lock(mutex_);
    for (; !unreachable_.empty(); unreachable_.pop_back()) {
      const auto& [peer, why] = unreachable_.back();
      if (peers_[peer].connection != nullptr) continue;
      ReportUnreachable(peer, why);
      peers_[peer].wanted = false;
    }
    std::array<epoll_event, 64> events;
    const int count =
        epoll_wait(sockets_.get(), events.data(), events.size(), 0);
    for (int i = 0; i < count; ++i) {
      const int peer = events[i].data.fd;
      Connection& connection = *peers_[peer].connection;
      Pair& pair = connection.pair();
      if ((events[i].events & EPOLLOUT) != 0 && pair.busy()) {
        pair.Resume();
        if (!pair.busy()) {
          --busy_pairs_;
          Control(sockets_, connection.fd(), EPOLLIN, peer);
        }
      }
      if (events[i].events == EPOLLOUT) continue;
      const absl::Status status =
          pair.Read([&](const Header& header,
                        Bytes data) { handler(peer, header, data); },
                    [&](const Header& header, size_t size) {
                      return placer(peer, header, size);
                    });
      if (!status.ok()) Disconnect(peer, status);
    }
    return status_;
  }

  bool Flush(int peer, Filter matters) override {
    const MutexLock lock(mutex_);
    Connection* const connection = peers_[peer].connection.get();
    if (connection == nullptr || connection->Flush(matters)) return true;
    if (!flushing_.exchange(true)) Interrupt();
    return false;
  }

  void PrepareToSleep() override {
    if (armed_.exchange(true)) return;
    Control(alarm_, sockets_.get(), EPOLLIN | EPOLLONESHOT);
  }

 private:
  struct Peer {
    std::unique_ptr<Connection> connection;
    bool wanted = false;
  };

  void Interrupt() const { eventfd_write(interrupt_->get(), 1); }

  // Has the connector dial the peer, or forget it.
  void Request(int peer, bool wanted) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    requests_.emplace_back(peer, wanted);
    peers_[peer].wanted = wanted;
    Interrupt();
  }

  void Disconnect(int peer, const absl::Status& why)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    ReportLoss(peer, why);
    Request(peer, /*wanted=*/false);
    const std::unique_ptr<Connection> ended =
        std::move(peers_[peer].connection);
    busy_pairs_ -= ended->pair().busy() ? 1 : 0;
    // A child that is between fork and exec may keep the socket open.
    epoll_ctl(sockets_.get(), EPOLL_CTL_DEL, ended->fd(), nullptr);
  }

  absl::Status Install(int peer, absl::StatusOr<net::Socket> socket)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
    WEFT_RETURN_IF_ERROR(socket.status());
    socket->SetLivenessTimeout(timeout_);
    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Pair> pair,
                          Pair::Create(socket->fd(), MaxPayload(size_)));
    auto connection =
        std::make_unique<Connection>(*std::move(socket), std::move(pair));
    WEFT_RETURN_IF_ERROR(Add(sockets_, connection->fd(), EPOLLIN, peer));
    peers_[peer].connection = std::move(connection);
    return absl::OkStatus();
  }

  absl::Status MakeConnections() ABSL_LOCKS_EXCLUDED(mutex_) {
    MutexLock lock(mutex_);
    for (const auto& [peer, wanted] : std::exchange(requests_, {})) {
      wanted ? connector_->Dial(peer) : connector_->Forget(peer);
    }
    lock.Unlock();
    WEFT_ASSIGN_OR_RETURN(Connector::Outcomes outcomes, connector_->Advance());
    if (outcomes.empty()) return absl::OkStatus();
    lock.Lock();
    for (auto& [peer, socket] : outcomes) {
      const bool connected = socket.ok();
      const absl::Status status = static_cast<size_t>(peer) < size_
                                      ? Install(peer, std::move(socket))
                                      : absl::OkStatus();
      if (status.ok()) continue;
      if (connected) connector_->Forget(peer);
      unreachable_.emplace_back(peer, status);
    }
    lock.Unlock();
    Wake();
    return absl::OkStatus();
  }

  absl::Status Run() {
    const Deadline never = Never();
    Deadline next_look = never;
    Deadline next_flush = never;
    while (!stopping_) {
      std::array<pollfd, 2> own = {{{.fd = interrupt_->get(), .events = POLLIN},
                                    {.fd = alarm_.get(), .events = POLLIN}}};
      connector_->Wait(absl::MakeSpan(own), std::min(next_look, next_flush));
      if (eventfd_t count = 0; own[0].revents != 0) {
        eventfd_read(interrupt_->get(), &count);
      }
      if (epoll_event event;
          own[1].revents != 0 && epoll_wait(alarm_.get(), &event, 1, 0) == 1) {
        armed_ = polled_ = false;
        Wake();
        next_look = DeadlineAfter(kUnattendedTime);
      } else if (HasPassed(next_look)) {
        next_look = LookAtSockets() ? never : DeadlineAfter(kUnattendedTime);
      }
      if (HasPassed(next_flush)) {
        next_flush = never;
        flushing_ = false;
        Wake();
      } else if (flushing_ && next_flush == never) {
        next_flush = DeadlineAfter(kFlushInterval);
      }
      WEFT_RETURN_IF_ERROR(MakeConnections());
    }
    return absl::OkStatus();
  }

  // Returns whether the alarm now covers them. It need not while calls poll.
  bool LookAtSockets() {
    if (armed_) return true;
    if (polled_.exchange(false)) return false;
    while (!stopping_ && engine_->router().TryPoll()) {
    }
    PrepareToSleep();
    return true;
  }

  const std::shared_ptr<Engine> engine_;
  const absl::Duration timeout_;
  const size_t size_;
  const std::vector<int> cluster_;

  // The connections; and an alarm for the thread, which rings once if any of
  // them is ready, and must then be armed again.
  const CloseOnForkDescriptor sockets_ = NewEpoll();
  const CloseOnForkDescriptor alarm_ = NewEpoll();
  const std::shared_ptr<const CloseOnForkDescriptor> interrupt_ =
      std::make_shared<CloseOnForkDescriptor>(CloseOnForkDescriptor::Open(
          [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }));
  std::atomic<bool> armed_ = true;
  std::atomic<bool> polled_ = false;
  std::atomic<bool> flushing_ = false;
  std::atomic<bool> stopping_ = false;
  int busy_pairs_ = 0;  // The thread uses it only through the router.

  Mutex mutex_;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<Peer> peers_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::pair<int, bool>> requests_ ABSL_GUARDED_BY(mutex_);
  std::vector<std::pair<int, absl::Status>> unreachable_
      ABSL_GUARDED_BY(mutex_);

  std::optional<Connector> connector_;  // The thread's.
  std::jthread thread_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<Transport>> CreateTransport(Options options) {
  auto transport = std::make_shared<GlooTransport>(options);
  WEFT_RETURN_IF_ERROR(transport->Start(std::move(options)));
  return transport;
}

}  // namespace weft::gloo
