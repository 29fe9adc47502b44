#include "weft/net/dial.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/fork.h"
#include "weft/net/resolve.h"

namespace weft::net {
namespace {

// Short, since the last client to notice the server holds up the whole job.
constexpr absl::Duration kLongestPause = absl::Milliseconds(10);
// An address that drops packets must leave time for the others.
constexpr absl::Duration kLongestAttempt = absl::Seconds(3);

bool IsOutOfDescriptors() {
  const auto probe =
      CloseOnForkDescriptor::Open([] { return eventfd(0, EFD_CLOEXEC); });
  return probe.get() < 0 && errno == EMFILE;
}

}  // namespace

absl::StatusOr<Socket> Dial(
    std::string_view name, const Endpoint& endpoint, absl::Duration timeout,
    absl::FunctionRef<absl::Status(const Socket&, Deadline)> handshake) {
  const std::string what =
      absl::StrCat("cannot connect to ", name, " at ", endpoint.ToString());
  if (endpoint.host.empty() || endpoint.port == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        what, ": a client needs the server's host and its real port"));
  }
  const Deadline deadline = DeadlineAfter(timeout);
  const auto within = [deadline](absl::Duration limit) {
    return std::min(deadline, DeadlineAfter(limit));
  };

  std::vector<SocketAddress> addresses;
  Deadline next_resolve = Deadline::min();
  absl::Duration pause = absl::Milliseconds(1);
  absl::Status last;
  do {
    if (HasPassed(next_resolve)) {
      auto resolved = Resolve(endpoint, deadline);
      last = resolved.status();
      // A resolver that cannot open its files may just say "no such name".
      if (!resolved.ok() && IsOutOfDescriptors()) {
        return OutOfDescriptors(absl::StrCat(what, ": this process"));
      }
      if (resolved.ok()) addresses = *std::move(resolved);
      next_resolve = DeadlineAfter(kResolveInterval);
    }
    for (const SocketAddress& address : addresses) {
      auto socket = Socket::Connect(address, within(kLongestAttempt));
      last = socket.status();
      if (absl::IsResourceExhausted(last)) {
        return absl::ResourceExhaustedError(
            absl::StrCat(what, ": ", last.message()));
      }
      if (!socket.ok()) continue;
      socket->SetLivenessTimeout(timeout);
      last = handshake(*socket, deadline);
      if (last.ok()) return socket;
      if (absl::IsDeadlineExceeded(last)) {
        return absl::DeadlineExceededError(absl::StrCat(
            what, " in ", absl::FormatDuration(timeout),
            ": the port is open, but nothing answers; the server may be "
            "stopped, or another program"));
      }
      if (!absl::IsUnavailable(last)) {
        return absl::Status(last.code(),
                            absl::StrCat(what, ": ", last.message()));
      }
    }
    std::this_thread::sleep_until(within(pause));
    pause = std::min(2 * pause, kLongestPause);
  } while (!HasPassed(deadline));
  return absl::DeadlineExceededError(absl::StrCat(
      what, " in ", absl::FormatDuration(timeout), " (", last.message(),
      "); check the address, and that the process that serves it has started"));
}

}  // namespace weft::net
