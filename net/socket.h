// TCP sockets whose every wait has a deadline.
//
// They never raise SIGPIPE, carry on after a handled signal, and are closed by
// both exec and fork. A broken connection gives Unavailable, and a deadline
// that passes DeadlineExceeded. The const methods are thread-safe.

#ifndef WEFT_NET_SOCKET_H_
#define WEFT_NET_SOCKET_H_

#include <cstddef>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/base/fork.h"
#include "weft/net/endpoint.h"
#include "weft/net/port_range.h"
#include "weft/net/resolve.h"

namespace weft::net {

// How often a connection with this liveness timeout probes the other host. That
// is often enough for a firewall or a NAT not to take it for idle.
absl::Duration ProbeInterval(absl::Duration liveness_timeout);

// Says that this process has used up its descriptors, and how many it may have.
absl::Status OutOfDescriptors(std::string_view who);

class Socket {
 public:
  // Makes one attempt.
  static absl::StatusOr<Socket> Connect(const SocketAddress& address,
                                        Deadline deadline);

  // The same in two halves, neither of which waits. The second is for when the
  // socket has become writable.
  static absl::StatusOr<Socket> StartConnecting(const SocketAddress& address);
  absl::Status FinishConnecting() const;

  // Binds `address` alone: "::" does not include IPv4.
  static absl::StatusOr<Socket> Listen(const SocketAddress& address);

  // The same, but port 0 stands for a free one of `ports`, if they are given.
  // ResourceExhausted says that none is.
  static absl::StatusOr<Socket> Listen(SocketAddress address,
                                       const std::optional<PortRange>& ports);

  // Does not wait: NotFound means that nobody is connecting, and
  // ResourceExhausted that there is no descriptor for them.
  absl::StatusOr<Socket> Accept() const;

  // Does not wait, and so may return 0.
  absl::StatusOr<size_t> WriteSome(std::string_view bytes) const;
  // The same for pieces that follow each other, of which it takes the first
  // kMaxPieces at most.
  static constexpr size_t kMaxPieces = 64;
  absl::StatusOr<size_t> WritePieces(
      absl::Span<const std::string_view> pieces) const;
  absl::Status AwaitWritable(Deadline deadline) const;
  absl::Status WriteAll(std::string_view bytes, Deadline deadline) const;

  // Waits for at least one byte.
  absl::StatusOr<size_t> ReadSome(absl::Span<char> buffer,
                                  Deadline deadline) const;
  absl::Status ReadAll(absl::Span<char> buffer, Deadline deadline) const;

  // A host that loses power or its link closes nothing. This has the kernel
  // probe an idle connection, and break it once the other host has been out of
  // reach for `liveness_timeout`, and at most a few probes more. It is that
  // host's kernel that answers, so a process may be slow or stopped for any
  // time.
  void SetLivenessTimeout(absl::Duration liveness_timeout) const;

  // The same verdict on a connection with data on its way, which the kernel
  // does not probe and would keep for a quarter of an hour.
  bool IsCutOff(absl::Duration liveness_timeout) const;

  // Whether the peer has closed or reset it, though there may be bytes to read.
  bool HasEnded() const;

  // How many of the bytes written the peer's kernel has yet to acknowledge.
  size_t Unacknowledged() const;
  bool Delivered() const { return Unacknowledged() == 0; }

  // Sends the acknowledgement that this kernel may be holding back.
  void AcknowledgeNow() const;

  // Ends the connection, and wakes every thread that waits on it.
  void Shutdown() const;

  Endpoint local_endpoint() const;
  int fd() const { return descriptor_.get(); }

 private:
  static absl::StatusOr<Socket> Open(int family);
  explicit Socket(CloseOnForkDescriptor descriptor)
      : descriptor_(std::move(descriptor)) {}

  CloseOnForkDescriptor descriptor_;
};

}  // namespace weft::net

#endif  // WEFT_NET_SOCKET_H_
