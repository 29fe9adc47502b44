#include "weft/testing/lab/delay_proxy.h"

#include <poll.h>

#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "absl/memory/memory.h"
#include "weft/base/mutex.h"
#include "weft/base/status_macros.h"
#include "weft/net/resolve.h"

namespace weft::lab {
namespace {

// One direction of a connection.
class Line {
 public:
  Line(const net::Socket& from, const net::Socket& to, absl::Duration delay)
      : reader_([&from, delay, this] { Read(from, delay); }),
        writer_([&to, this] { Write(to); }) {}

 private:
  // Empty bytes are the end.
  struct Packet {
    Deadline due;
    std::string bytes;
  };

  void Read(const net::Socket& from, absl::Duration delay) {
    std::vector<char> buffer(64 << 10);
    for (size_t size = 1; size > 0;) {
      size = from.ReadSome(absl::MakeSpan(buffer), Never()).value_or(0);
      Packet packet = {DeadlineAfter(delay), std::string(buffer.data(), size)};
      const MutexLock lock(mutex_);
      packets_.push_back(std::move(packet));
      arrived_.NotifyOne();
    }
  }

  void Write(const net::Socket& to) {
    while (true) {
      MutexLock lock(mutex_);
      while (packets_.empty()) arrived_.Wait(mutex_);
      const Packet packet = std::move(packets_.front());
      packets_.pop_front();
      lock.Unlock();
      std::this_thread::sleep_until(packet.due);
      if (packet.bytes.empty() || !to.WriteAll(packet.bytes, Never()).ok()) {
        return to.Shutdown();
      }
    }
  }

  Mutex mutex_;
  CondVar arrived_;
  std::deque<Packet> packets_ ABSL_GUARDED_BY(mutex_);
  std::jthread reader_;
  std::jthread writer_;
};

}  // namespace

struct DelayProxy::Session {
  Session(net::Socket near, net::Socket far, absl::Duration delay)
      : client(std::move(near)),
        server(std::move(far)),
        up(client, server, delay),
        down(server, client, delay) {}
  ~Session() {
    client.Shutdown();
    server.Shutdown();
  }

  const net::Socket client;
  const net::Socket server;
  Line up;
  Line down;
};

absl::StatusOr<std::unique_ptr<DelayProxy>> DelayProxy::Start(
    const Endpoint& target, absl::Duration round_trip) {
  WEFT_ASSIGN_OR_RETURN(const auto far, net::Resolve(target, Never()));
  WEFT_ASSIGN_OR_RETURN(const auto near,
                        net::Resolve({target.host, 0}, Never()));
  WEFT_ASSIGN_OR_RETURN(net::Socket listener,
                        net::Socket::Listen(near.front()));
  return absl::WrapUnique(
      new DelayProxy(std::move(listener), far.front(), round_trip / 2));
}

DelayProxy::DelayProxy(net::Socket listener, const net::SocketAddress& target,
                       absl::Duration delay)
    : listener_(std::move(listener)),
      acceptor_([=, this](const std::stop_token& stop) {
        pollfd waiting = {.fd = listener_.fd(), .events = POLLIN};
        while (poll(&waiting, 1, -1) >= 0 && !stop.stop_requested()) {
          absl::StatusOr<net::Socket> client = listener_.Accept();
          if (!client.ok()) continue;
          absl::StatusOr<net::Socket> server =
              net::Socket::Connect(target, Never());
          if (!server.ok()) continue;
          sessions_.emplace_back(*std::move(client), *std::move(server), delay);
        }
      }) {}

DelayProxy::~DelayProxy() {
  acceptor_.request_stop();
  listener_.Shutdown();
}

}  // namespace weft::lab
