#include "weft/net/socket.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "weft/base/status_macros.h"

namespace weft::net {
namespace {

constexpr int kFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

// Fewer unanswered probes than this may be mere packet loss.
constexpr int kFewestProbes = 3;
constexpr int kMostProbes = 127;  // That Linux can count.

absl::Status Broken(int error) {
  return absl::UnavailableError(std::generic_category().message(error));
}

absl::StatusOr<size_t> Written(ssize_t result) {
  if (result >= 0) return static_cast<size_t>(result);
  if (errno == EAGAIN) return 0;
  return Broken(errno);
}

template <typename T>
void SetOption(int fd, int level, int name, T value) {
  setsockopt(fd, level, name, &value, sizeof(value));
}

absl::Status Await(int fd, decltype(pollfd::events) events, Deadline deadline) {
  pollfd item{.fd = fd, .events = events, .revents = 0};
  while (true) {
    const timespec left = absl::ToTimespec(TimeUntil(deadline));
    const int ready = ppoll(&item, 1, &left, nullptr);
    if (ready > 0) return absl::OkStatus();
    if (ready == 0) return absl::DeadlineExceededError("no answer");
    if (errno != EINTR) return Broken(errno);
  }
}

}  // namespace

absl::Duration ProbeInterval(absl::Duration liveness_timeout) {
  return std::clamp(absl::Floor(liveness_timeout / 10, absl::Seconds(1)),
                    absl::Seconds(1), absl::Seconds(2));
}

absl::Status OutOfDescriptors(std::string_view who) {
  rlimit limit = {};
  getrlimit(RLIMIT_NOFILE, &limit);
  return absl::ResourceExhaustedError(
      absl::StrCat(who, " has used up its ", limit.rlim_cur,
                   " file descriptors; raise its `ulimit -n`"));
}

absl::StatusOr<Socket> Socket::Open(int family) {
  Socket result(CloseOnForkDescriptor::Open(
      [family] { return socket(family, SOCK_STREAM | kFlags, 0); }));
  const int fd = result.fd();
  if (fd < 0 && errno == EMFILE) return OutOfDescriptors("this process");
  if (fd < 0) return absl::ErrnoToStatus(errno, "cannot open a socket");
  // Accepted sockets inherit these from their listener.
  SetOption(fd, IPPROTO_TCP, TCP_NODELAY, 1);
  // Neither a closed connection nor an early client, which the kernel may have
  // given that very port, should keep a server from binding.
  SetOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  return result;
}

absl::StatusOr<Socket> Socket::Connect(const SocketAddress& address,
                                       Deadline deadline) {
  WEFT_ASSIGN_OR_RETURN(Socket result, StartConnecting(address));
  WEFT_RETURN_IF_ERROR(result.AwaitWritable(deadline));
  WEFT_RETURN_IF_ERROR(result.FinishConnecting());
  return result;
}

absl::StatusOr<Socket> Socket::StartConnecting(const SocketAddress& address) {
  WEFT_ASSIGN_OR_RETURN(Socket result, Open(address.family()));
  if (connect(result.fd(), address.get(), address.size()) != 0 &&
      errno != EINPROGRESS) {
    return Broken(errno);
  }
  return result;
}

absl::Status Socket::FinishConnecting() const {
  const int fd = this->fd();
  int error = 0;
  socklen_t size = sizeof(error);
  getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
  if (error != 0) return Broken(error);

  // With nobody listening, a socket that is given the port it dials connects
  // to itself. A reset frees the port at once.
  SocketAddress peer;
  size = sizeof(peer.storage);
  getpeername(fd, reinterpret_cast<sockaddr*>(&peer.storage), &size);
  if (local_endpoint() == peer.ToEndpoint()) {
    SetOption(fd, SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
    return Broken(ECONNREFUSED);
  }
  return absl::OkStatus();
}

absl::StatusOr<Socket> Socket::Listen(const SocketAddress& address) {
  WEFT_ASSIGN_OR_RETURN(Socket result, Open(address.family()));
  const int fd = result.fd();
  if (address.family() == AF_INET6) SetOption(fd, IPPROTO_IPV6, IPV6_V6ONLY, 1);
  // The kernel cuts the queue's length to net.core.somaxconn.
  if (bind(fd, address.get(), address.size()) == 0 && listen(fd, 65535) == 0) {
    return result;
  }
  const int error = errno;
  const std::string what =
      absl::StrCat("cannot listen on ", address.ToEndpoint().ToString());
  if (error == EADDRINUSE) {
    return absl::AlreadyExistsError(absl::StrCat(
        what, ": the port is in use, perhaps by another job; choose another"));
  }
  if (error == EADDRNOTAVAIL) {
    return absl::InvalidArgumentError(
        absl::StrCat(what, ": that is not an address of this host"));
  }
  return absl::ErrnoToStatus(error, what);
}

absl::StatusOr<Socket> Socket::Listen(SocketAddress address,
                                      const std::optional<PortRange>& ports) {
  const Endpoint wanted = address.ToEndpoint();
  if (!ports || wanted.port != 0) return Listen(address);
  // The processes of a host start far apart, and each goes round the range, so
  // that a late client seldom finds a new listener on the port of an old one.
  constexpr uint32_t kSpread = 2654435761;
  static std::atomic<uint32_t> taken = 0;
  const uint64_t start = static_cast<uint32_t>(getpid()) * kSpread + taken;
  for (int tried = 0; tried < ports->size(); ++tried) {
    address.SetPort(ports->first + (start + tried) % ports->size());
    absl::StatusOr<Socket> socket = Listen(address);
    if (absl::IsAlreadyExists(socket.status())) continue;
    taken += tried + 1;
    return socket;
  }
  return absl::ResourceExhaustedError(
      absl::StrCat("every port of WEFT_PORTS, ", ports->ToString(),
                   ", is in use on ", wanted.host, "; widen the range"));
}

absl::StatusOr<Socket> Socket::Accept() const {
  Socket result(CloseOnForkDescriptor::Open(
      [this] { return accept4(fd(), nullptr, nullptr, kFlags); }));
  if (result.fd() >= 0) return result;
  if (errno == EMFILE || errno == ENFILE) {
    return absl::ResourceExhaustedError("");
  }
  return errno == EAGAIN ? absl::NotFoundError("") : Broken(errno);
}

absl::StatusOr<size_t> Socket::WriteSome(std::string_view bytes) const {
  return Written(send(fd(), bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

absl::StatusOr<size_t> Socket::WritePieces(
    absl::Span<const std::string_view> pieces) const {
  if (pieces.size() == 1) return WriteSome(pieces[0]);
  std::array<iovec, kMaxPieces> vectors;
  msghdr message = {};
  message.msg_iov = vectors.data();
  for (const std::string_view piece : pieces.subspan(0, kMaxPieces)) {
    vectors[message.msg_iovlen++] = {const_cast<char*>(piece.data()),
                                     piece.size()};
  }
  return Written(sendmsg(fd(), &message, MSG_NOSIGNAL));
}

absl::Status Socket::AwaitWritable(Deadline deadline) const {
  return Await(fd(), POLLOUT, deadline);
}

absl::Status Socket::WriteAll(std::string_view bytes, Deadline deadline) const {
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const size_t sent, WriteSome(bytes));
    bytes.remove_prefix(sent);
    if (bytes.empty()) return absl::OkStatus();
    WEFT_RETURN_IF_ERROR(AwaitWritable(deadline));
  }
}

absl::StatusOr<size_t> Socket::ReadSome(absl::Span<char> buffer,
                                        Deadline deadline) const {
  while (true) {
    WEFT_RETURN_IF_ERROR(Await(fd(), POLLIN, deadline));
    const ssize_t got = recv(fd(), buffer.data(), buffer.size(), 0);
    if (got > 0) return static_cast<size_t>(got);
    if (got == 0) return absl::UnavailableError("the connection was closed");
    if (errno != EAGAIN) return Broken(errno);
  }
}

absl::Status Socket::ReadAll(absl::Span<char> buffer, Deadline deadline) const {
  while (!buffer.empty()) {
    WEFT_ASSIGN_OR_RETURN(const size_t got, ReadSome(buffer, deadline));
    buffer.remove_prefix(got);
  }
  return absl::OkStatus();
}

void Socket::SetLivenessTimeout(absl::Duration liveness_timeout) const {
  const absl::Duration interval = ProbeInterval(liveness_timeout);
  const auto seconds = static_cast<int>(absl::ToInt64Seconds(interval));
  const int64_t probes =
      absl::Ceil(std::min(liveness_timeout, kLongestTimeout), interval) /
      interval;
  SetOption(fd(), IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  SetOption(fd(), IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  SetOption(fd(), IPPROTO_TCP, TCP_KEEPCNT,
            static_cast<int>(
                std::clamp<int64_t>(probes, kFewestProbes, kMostProbes)));
  SetOption(fd(), SOL_SOCKET, SO_KEEPALIVE, 1);
  // This overrides both the count and the kernel's own limit. It is no use for
  // a short liveness timeout, since it also ends a connection whose reader is
  // stopped.
  if (probes > kMostProbes) {
    SetOption(
        fd(), IPPROTO_TCP, TCP_USER_TIMEOUT,
        static_cast<int>(std::min<int64_t>(
            absl::ToInt64Milliseconds(liveness_timeout + interval), INT_MAX)));
  }
}

bool Socket::IsCutOff(absl::Duration liveness_timeout) const {
  tcp_info info = {};
  socklen_t size = sizeof(info);
  if (getsockopt(fd(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return false;
  // A host whose reader is stopped is asked ever more rarely, but it answers.
  const bool ignored = info.tcpi_probes >= kFewestProbes ||
                       (info.tcpi_retransmits >= kFewestProbes &&
                        info.tcpi_last_ack_recv > info.tcpi_last_data_sent);
  // The link may have worked for an interval after the last answer.
  return ignored && absl::Milliseconds(info.tcpi_last_ack_recv) >=
                        liveness_timeout + ProbeInterval(liveness_timeout);
}

bool Socket::HasEnded() const {
  pollfd ended = {.fd = fd(), .events = POLLRDHUP};
  return poll(&ended, 1, 0) > 0;
}

size_t Socket::Unacknowledged() const {
  int bytes = 0;
  ioctl(fd(), SIOCOUTQ, &bytes);
  return bytes;
}

void Socket::AcknowledgeNow() const {
  SetOption(fd(), IPPROTO_TCP, TCP_QUICKACK, 1);
}

void Socket::Shutdown() const { shutdown(fd(), SHUT_RDWR); }

Endpoint Socket::local_endpoint() const {
  return SocketAddress::OfSocket(fd()).ToEndpoint();
}

}  // namespace weft::net
