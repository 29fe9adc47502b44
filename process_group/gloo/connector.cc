#include "weft/process_group/gloo/connector.h"

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/strings/str_cat.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/net/token.h"

namespace weft::gloo {
namespace {

constexpr size_t kHelloSize = sizeof(uint32_t) + Ticket::kSecretSize;

// How many connections may wait for admission besides those that a ticket has
// announced, and for how long. A rank that is turned away dials again.
constexpr size_t kMostStrangers = 32;
constexpr absl::Duration kAdmissionTime = absl::Seconds(10);

constexpr absl::Duration kLongestRest = absl::Seconds(1);
// With no descriptor for it, a waiting connection would keep the port ready.
constexpr absl::Duration kListenerRest = absl::Milliseconds(100);

// Adds to `message` what has arrived of its `size` bytes. Returns false once
// the connection has ended.
bool ReadMore(const net::Socket& socket, std::string& message, size_t size) {
  std::array<char, kHelloSize> buffer;
  const absl::StatusOr<size_t> got =
      socket.ReadSome({buffer.data(), size - message.size()}, Deadline());
  if (got.ok()) message.append(buffer.data(), *got);
  return got.ok() || absl::IsDeadlineExceeded(got.status());
}

// A new connection has room for so little.
bool WriteWhole(const net::Socket& socket, std::string_view message) {
  return socket.WriteSome(message).value_or(0) == message.size();
}

}  // namespace

Connector::Connector(int rank, net::Socket listener,
                     std::unique_ptr<Directory> directory,
                     absl::Duration timeout)
    : rank_(rank),
      listener_(std::move(listener)),
      directory_(std::move(directory)),
      timeout_(timeout) {}

void Connector::Dial(int peer) {
  if (connected_.contains(peer)) return;
  outgoing_.try_emplace(peer, Outgoing());
}

void Connector::Wait(absl::Span<pollfd> others, Deadline deadline) {
  std::vector<pollfd> all(others.begin(), others.end());
  std::vector<bool*> flags;
  const auto watch = [&](const net::Socket& socket, int16_t events,
                         bool& ready) {
    all.push_back({.fd = socket.fd(), .events = events});
    flags.push_back(&ready);
  };
  if (HasPassed(listen_again_)) {
    watch(listener_, POLLIN, listener_ready_);
  } else {
    deadline = std::min(deadline, listen_again_);
  }
  for (Incoming& incoming : incoming_) {
    deadline = std::min(deadline, incoming.give_up);
    if (incoming.hello.size() < kHelloSize) {
      watch(incoming.socket, POLLIN, incoming.ready);
    }
  }
  for (auto& [peer, dial] : outgoing_) {
    if (dial.stage == Outgoing::kResting) {
      deadline = std::min(deadline, std::max(dial.retry, Deadline()));
    } else if (dial.stage == Outgoing::kConnecting) {
      deadline = std::min(deadline, dial.give_up);
      watch(*dial.socket, POLLOUT, dial.ready);
    } else if (dial.stage == Outgoing::kSentHello) {
      watch(*dial.socket, POLLIN, dial.ready);
    }
  }

  const timespec left = absl::ToTimespec(TimeUntil(deadline));
  ppoll(all.data(), all.size(), &left, nullptr);
  std::copy_n(all.begin(), others.size(), others.begin());
  for (size_t i = 0; i < flags.size(); ++i) {
    *flags[i] = all[others.size() + i].revents != 0;
  }
}

absl::StatusOr<Connector::Outcomes> Connector::Advance() {
  Outcomes outcomes;
  Directory::News news = directory_->TakeNews();
  if (news.incomplete) return OutOfMemory();
  for (auto& [peer, ticket] : news.tickets) tickets_[peer] = std::move(ticket);
  allowance_.Cover(connected_.size() + outgoing_.size() + tickets_.size());

  if (std::exchange(listener_ready_, false)) AcceptAll(outcomes);
  incoming_.remove_if(
      [&](Incoming& incoming) { return Advance(incoming, outcomes); });

  for (auto& [peer, target] : news.prepared) {
    const auto found = outgoing_.find(peer);
    if (found == outgoing_.end()) continue;
    Outgoing& dial = found->second;
    if (dial.stage != Outgoing::kPreparing) continue;
    absl::Status status = target.status();
    if (status.ok()) {
      dial.target = *std::move(target);
      dial.give_up = std::min(dial.give_up, DeadlineAfter(timeout_));
      auto socket = StartConnecting(dial.target.address);
      if (socket.ok()) {
        dial.socket = *std::move(socket);
        dial.stage = Outgoing::kConnecting;
        continue;
      }
      status = Unreachable(peer, dial, socket.status());
    }
    outcomes.emplace_back(peer, status);
    outgoing_.erase(found);
  }

  for (auto next = outgoing_.begin(); next != outgoing_.end();) {
    auto& [peer, dial] = *next;
    const absl::StatusOr<bool> made = Advance(peer, dial);
    if (made.ok() && !*made) {
      ++next;
      continue;
    }
    if (made.ok()) {
      connected_.insert(peer);
      outcomes.emplace_back(peer, *std::move(dial.socket));
    } else {
      outcomes.emplace_back(peer, Unreachable(peer, dial, made.status()));
    }
    next = outgoing_.erase(next);
  }
  return outcomes;
}

absl::StatusOr<net::Socket> Connector::StartConnecting(
    const net::SocketAddress& address) const {
  // Else it might depend on which of the two dials first.
  if (address.family() !=
      net::SocketAddress::OfSocket(listener_.fd()).family()) {
    return absl::UnavailableError("one is IPv4 and the other IPv6");
  }
  return net::Socket::StartConnecting(address);
}

absl::StatusOr<bool> Connector::Advance(int peer, Outgoing& dial) {
  const bool ready = std::exchange(dial.ready, false);
  bool open = true;
  if (dial.stage == Outgoing::kResting && HasPassed(dial.retry)) {
    directory_->Prepare(peer);
    dial.stage = Outgoing::kPreparing;
  } else if (dial.stage == Outgoing::kConnecting && ready) {
    WEFT_RETURN_IF_ERROR(dial.socket->FinishConnecting());
    dial.socket->SetLivenessTimeout(
        timeout_);  // The reply may be long in coming.
    open = WriteWhole(
        *dial.socket,
        WireWriter().U32(rank_).Raw(dial.target.ticket.hello).view());
    dial.stage = Outgoing::kSentHello;
  } else if (dial.stage == Outgoing::kConnecting && HasPassed(dial.give_up)) {
    return absl::UnavailableError(
        absl::StrCat("no answer in ", absl::FormatDuration(timeout_)));
  } else if (dial.stage == Outgoing::kSentHello && ready) {
    open = ReadMore(*dial.socket, dial.reply, Ticket::kSecretSize);
    if (dial.reply.size() == Ticket::kSecretSize) {
      if (TokensMatch(dial.reply, dial.target.ticket.reply)) return true;
      return absl::UnavailableError("what answers there is not that rank");
    }
  }
  if (open) return false;
  if (HasPassed(dial.give_up)) {
    return absl::UnavailableError("every connection is closed at once");
  }
  dial = {.give_up = dial.give_up,
          .retry = DeadlineAfter(dial.rest),
          .rest = std::min(2 * dial.rest, kLongestRest)};
  return false;
}

absl::Status Connector::Unreachable(int peer, const Outgoing& dial,
                                    const absl::Status& why) const {
  if (absl::IsResourceExhausted(why)) return why;
  return absl::UnavailableError(absl::StrCat(
      "connecting rank ", rank_, " at ", listener_.local_endpoint().host,
      " to rank ", peer, " at ", dial.target.address.ToEndpoint().ToString(),
      ": ", why.message(),
      "; check WEFT_INTERFACE, and that a firewall lets WEFT_PORTS through"));
}

void Connector::AcceptAll(Outcomes& outcomes) {
  // No more than can be kept, so that each is read before it is turned away.
  const size_t room = kMostStrangers + tickets_.size();
  for (size_t taken = 0; taken < room; ++taken) {
    absl::StatusOr<net::Socket> socket = listener_.Accept();
    if (absl::IsNotFound(socket.status())) return;
    if (absl::IsResourceExhausted(socket.status())) {
      listen_again_ = DeadlineAfter(kListenerRest);
      if (incoming_.empty()) break;
      // Those that are waiting may be admitted, or else make room.
      if (taken == 0) incoming_.pop_front();
      return;
    }
    if (!socket.ok()) continue;
    if (incoming_.size() >= room) incoming_.pop_front();
    incoming_.push_back({*std::move(socket), DeadlineAfter(kAdmissionTime)});
  }
  if (HasPassed(listen_again_)) return;
  for (const auto& [peer, ticket] : tickets_) {
    if (connected_.contains(peer)) continue;
    outcomes.emplace_back(peer, net::OutOfDescriptors("this process"));
  }
}

bool Connector::Advance(Incoming& incoming, Outcomes& outcomes) {
  if (std::exchange(incoming.ready, false) &&
      !ReadMore(incoming.socket, incoming.hello, kHelloSize)) {
    return true;
  }
  WireReader hello(incoming.hello);
  const auto peer = static_cast<int>(hello.U32());
  const auto ticket = tickets_.find(peer);
  if (ticket == tickets_.end() || incoming.hello.size() < kHelloSize ||
      !TokensMatch(hello.Rest(), ticket->second.hello)) {
    return HasPassed(incoming.give_up);  // Its ticket may be on the way.
  }
  const std::string reply = std::move(tickets_.extract(ticket).mapped().reply);
  const auto dial = outgoing_.find(peer);
  const bool mine_wins = rank_ < peer && dial != outgoing_.end() &&
                         dial->second.stage == Outgoing::kSentHello;
  if (mine_wins || connected_.contains(peer) ||
      !WriteWhole(incoming.socket, reply)) {
    return true;
  }
  outgoing_.erase(peer);
  connected_.insert(peer);
  outcomes.emplace_back(peer, std::move(incoming.socket));
  return true;
}

}  // namespace weft::gloo
