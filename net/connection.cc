#include "weft/net/connection.h"

#include <optional>
#include <string>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/net/dial.h"
#include "weft/net/handshake.h"

namespace weft::net {
namespace {

absl::StatusOr<std::string_view> ReceiveMessage(const Socket& socket,
                                                Inbox& inbox, Spinner& spinner,
                                                size_t max_bytes,
                                                Deadline deadline) {
  while (true) {
    WEFT_ASSIGN_OR_RETURN(const std::optional<std::string_view> message,
                          inbox.Next(max_bytes));
    if (message.has_value()) return *message;
    absl::StatusOr<size_t> got;
    const auto read = [&](Deadline until) {
      got = socket.ReadSome(inbox.Space(), until);
      return !absl::IsDeadlineExceeded(got.status());
    };
    spinner.Wait([&] { return read(Deadline()); }, [&] { read(deadline); });
    WEFT_RETURN_IF_ERROR(got.status());
    inbox.Received(*got);
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<Connection>> Connection::Open(
    const Protocol& protocol, const Endpoint& endpoint, std::string_view token,
    absl::Duration timeout, std::optional<absl::Duration> liveness_timeout) {
  WEFT_RETURN_IF_ERROR(CheckTokenSize(token));
  const std::string hello =
      EncodeHello(protocol, token, liveness_timeout.value_or(timeout));
  Inbox inbox;
  const auto handshake = [&](const Socket& socket, Deadline deadline) {
    WEFT_RETURN_IF_ERROR(
        socket.WriteAll(WireWriter().Bytes(hello).view(), deadline));
    inbox = Inbox();
    Spinner spinner;
    const auto verdict =
        ReceiveMessage(socket, inbox, spinner, kMaxHandshakeBytes, deadline);
    // The first bytes of another protocol read as a huge size.
    if (absl::IsResourceExhausted(verdict.status())) return DecodeVerdict("");
    return verdict.ok() ? DecodeVerdict(*verdict) : verdict.status();
  };
  WEFT_ASSIGN_OR_RETURN(Socket socket, Dial(absl::StrCat("the ", protocol.name),
                                            endpoint, timeout, handshake));
  if (liveness_timeout) socket.SetLivenessTimeout(*liveness_timeout);
  return absl::WrapUnique(new Connection(std::move(socket), std::move(inbox),
                                         protocol.max_message_bytes));
}

Connection::Connection(Socket socket, Inbox inbox, size_t max_message_bytes)
    : socket_(std::move(socket)),
      max_message_bytes_(max_message_bytes),
      inbox_(std::move(inbox)) {}

absl::Status Connection::Send(std::string_view message, Deadline deadline) {
  if (message.size() > max_message_bytes_) {
    return absl::InvalidArgumentError(
        absl::StrCat("a message of ", message.size(),
                     " bytes is over the limit of ", max_message_bytes_));
  }
  MutexLock lock(send_mutex_);
  outbox_.Push(message);
  const uint64_t end = written_bytes_ + outbox_.size();
  while (true) {
    const size_t before = outbox_.size();
    WEFT_RETURN_IF_ERROR(outbox_.Flush(socket_));
    written_bytes_ += before - outbox_.size();
    if (written_bytes_ >= end) return absl::OkStatus();
    if (HasPassed(deadline)) return absl::DeadlineExceededError("no answer");
    lock.Unlock();
    WEFT_RETURN_IF_ERROR(socket_.AwaitWritable(deadline));
    lock.Lock();
  }
}

absl::StatusOr<std::string_view> Connection::Receive(Deadline deadline) {
  return ReceiveMessage(socket_, inbox_, spinner_, max_message_bytes_,
                        deadline);
}

}  // namespace weft::net
