// The client's end of an authenticated, framed connection to a net::Server.
//
//   WEFT_ASSIGN_OR_RETURN(auto connection,
//                         Connection::Open(kProtocol, server, token, timeout));
//   WEFT_RETURN_IF_ERROR(connection->Send(request, deadline));
//   WEFT_ASSIGN_OR_RETURN(auto reply, connection->Receive(deadline));
//
// It has no thread: all the work is done by its callers. One thread at a time
// may receive, while any number send or close. DeadlineExceeded leaves the
// connection usable.

#ifndef WEFT_NET_CONNECTION_H_
#define WEFT_NET_CONNECTION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/deadline.h"
#include "weft/base/mutex.h"
#include "weft/net/endpoint.h"
#include "weft/net/frame.h"
#include "weft/net/service.h"
#include "weft/net/socket.h"
#include "weft/net/spinner.h"

namespace weft::net {

class Connection {
 public:
  // Keeps trying while the server is not there. A refusal is returned at once:
  // PermissionDenied for the token, FailedPrecondition for the protocol, and
  // ResourceExhausted if either process is out of descriptors.
  //
  // Each end bears with the other's host being out of reach for
  // `liveness_timeout`, which is by default the `timeout`.
  static absl::StatusOr<std::unique_ptr<Connection>> Open(
      const Protocol& protocol, const Endpoint& endpoint,
      std::string_view token, absl::Duration timeout,
      std::optional<absl::Duration> liveness_timeout = std::nullopt);

  // Returns once the kernel has the message. What is left of it at the deadline
  // stays queued and goes out ahead of the next one, so a deadline in the past
  // sends without waiting.
  absl::Status Send(std::string_view message, Deadline deadline);

  // The result is valid until the next Receive.
  absl::StatusOr<std::string_view> Receive(Deadline deadline);

  // Ends the connection, and wakes the calls that wait on it.
  void Close() { socket_.Shutdown(); }

  Endpoint local_endpoint() const { return socket_.local_endpoint(); }

  // For a client that reads and writes by itself from here on. Nothing may be
  // queued, or have come that Receive has not returned.
  const Socket& socket() const { return socket_; }

 private:
  Connection(Socket socket, Inbox inbox, size_t max_message_bytes);

  const Socket socket_;
  const size_t max_message_bytes_;
  Inbox inbox_;
  Spinner spinner_;

  Mutex send_mutex_;  // Never held while waiting.
  Outbox outbox_ ABSL_GUARDED_BY(send_mutex_);
  uint64_t written_bytes_ ABSL_GUARDED_BY(send_mutex_) = 0;
};

}  // namespace weft::net

#endif  // WEFT_NET_CONNECTION_H_
