#include "weft/testing/fakes/fabric.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <deque>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/testing/fakes/backlog.h"

namespace weft::testing::fake {
namespace {

struct Address {
  Address(const std::string& name, int rank) {
    absl::StrCat(name, "/", rank)
        .copy(value.sun_path + 1, sizeof(value.sun_path) - 1);
  }
  const sockaddr* get() const {
    return reinterpret_cast<const sockaddr*>(&value);
  }

  sockaddr_un value = {.sun_family = AF_UNIX};
};

// Bounds the copies that a reduction holds.
constexpr size_t kWindow = 32 << 20;

std::vector<Operation> Cut(std::vector<Operation> operations, size_t offset) {
  for (Operation& each : operations) {
    each.reduced = Window(each.reduced, offset, kWindow);
    for (auto& send : each.sends)
      send.data = Window(send.data, offset, kWindow);
    for (auto& receive : each.receives)
      receive.data = Window(receive.data, offset, kWindow);
  }
  return operations;
}

FileDescriptor NewSocket() {
  return FileDescriptor(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
}

// A socket for each other rank.
absl::StatusOr<std::vector<FileDescriptor>> ConnectAll(const std::string& name,
                                                       int rank, int size) {
  std::vector<FileDescriptor> sockets(size);
  const FileDescriptor listener = NewSocket();
  if (bind(listener.get(), Address(name, rank).get(), sizeof(sockaddr_un)) !=
          0 ||
      listen(listener.get(), size) != 0) {
    return absl::ErrnoToStatus(errno, "listening");
  }
  for (int peer = 0; peer < rank; ++peer) {
    const int to = (sockets[peer] = NewSocket()).get();
    while (connect(to, Address(name, peer).get(), sizeof(sockaddr_un)) != 0) {
      absl::SleepFor(absl::Milliseconds(1));
    }
    if (send(to, &rank, sizeof(rank), MSG_NOSIGNAL) != sizeof(rank)) {
      return absl::ErrnoToStatus(errno, "handshake");
    }
  }
  for (int accepted = rank + 1; accepted < size; ++accepted) {
    FileDescriptor from(
        accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    int peer = 0;
    if (read(from.get(), &peer, sizeof(peer)) != sizeof(peer) || peer >= size) {
      return absl::UnavailableError("a peer sent no handshake");
    }
    sockets[peer] = std::move(from);
  }
  return sockets;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Fabric>> Fabric::Connect(const std::string& name,
                                                        int rank, int size) {
  auto fabric = std::make_shared<Fabric>();
  fabric->rank_ = rank;
  fabric->own_ends_.resize(size);
  fabric->peer_ends_.resize(size);
  WEFT_ASSIGN_OR_RETURN(fabric->sockets_, ConnectAll(name, rank, size));
  WEFT_ASSIGN_OR_RETURN(fabric->controls_,
                        ConnectAll(name + "/control", rank, size));
  return fabric;
}

bool Fabric::Shares(size_t identity) {
  std::set<size_t> all = {identity};
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank_) continue;
    send(controls_[peer].get(), &identity, sizeof(identity), MSG_NOSIGNAL);
  }
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank_) continue;
    size_t theirs = identity;
    recv(controls_[peer].get(), &theirs, sizeof(theirs), MSG_WAITALL);
    all.insert(theirs);
  }
  return std::ssize(all) < size();
}

bool Fabric::ConnectPairs(const std::vector<Operation>& operations) {
  std::vector<std::pair<int, End>> awaited;
  const auto ask = [&](int peer, End own, End theirs) {
    if (peer == rank_ || (own_ends_[peer] & own) != 0) return;
    own_ends_[peer] |= own;
    send(controls_[peer].get(), &own, 1, MSG_NOSIGNAL);
    awaited.emplace_back(peer, theirs);
  };
  for (const Operation& each : operations) {
    if (!each.point_to_point) continue;
    for (const auto& out : each.sends) ask(out.peer, kSending, kReceiving);
    for (const auto& in : each.receives) ask(in.peer, kReceiving, kSending);
  }
  connecting_ = true;
  for (const auto& [peer, end] : awaited) {
    while (!closed_ && (peer_ends_[peer] & end) == 0) {
      uint8_t heard = 0;
      if (recv(controls_[peer].get(), &heard, 1, MSG_DONTWAIT) == 1) {
        peer_ends_[peer] |= heard;
      } else {
        absl::SleepFor(absl::Microseconds(200));
      }
    }
  }
  connecting_ = false;
  return !closed_;
}

bool Fabric::Launch(void* stream, std::vector<Operation> operations) {
  if (!ConnectPairs(operations)) return false;
  auto kernel = [self = shared_from_this(), operations = std::move(operations),
                 turn = launched_++] {
    if (self->finished_ != turn) {
      return absl::InternalError("a communicator's launches ran out of order");
    }
    size_t longest = 0;
    for (const Operation& each : operations) {
      longest = std::max(longest, each.reduced.size());
      for (const auto& send : each.sends)
        longest = std::max(longest, send.data.size());
      for (const auto& receive : each.receives)
        longest = std::max(longest, receive.data.size());
    }
    absl::Status status;
    for (size_t offset = 0; offset < longest; offset += kWindow) {
      status.Update(self->Run(Cut(operations, offset)));
    }
    ++self->finished_;
    return status;
  };
  return fake::Launch(stream, std::move(kernel)) == Result::kSuccess;
}

absl::Status Fabric::Run(const std::vector<Operation>& operations) {
  Step step;
  std::deque<std::vector<std::byte>> arrivals;
  std::deque<std::vector<std::byte>> snapshots;
  for (const Operation& operation : operations) {
    for (const auto& [peer, data] : operation.sends) {
      WEFT_ASSIGN_OR_RETURN(std::byte * at, Resolve(data.data(), data.size()));
      if (KindOf(data.data()) == Memory::kPinned) {  // The host may be writing.
        std::vector<std::byte>& snapshot = snapshots.emplace_back(data.size());
        for (std::byte& each : snapshot) each = std::atomic_ref(*at++).load();
        at = snapshot.data();
      }
      step.sends.push_back({peer, {at, data.size()}});
    }
    for (const auto& [peer, data] : operation.receives) {
      WEFT_ASSIGN_OR_RETURN(std::byte * at, Resolve(data.data(), data.size()));
      step.receives.push_back({peer, {at, data.size()}});
    }
    for (int peer = 0; peer < size() && !operation.reduced.empty(); ++peer) {
      step.receives.push_back({peer, absl::MakeSpan(arrivals.emplace_back(
                                         operation.reduced.size()))});
    }
  }
  if (!Move(std::move(step))) return absl::OkStatus();

  auto next = arrivals.begin();
  for (const auto& [sends, receives, reduced, reduction, direct] : operations) {
    if (reduced.empty()) continue;
    std::vector<const void*> inputs(size());
    for (const void*& input : inputs) input = (next++)->data();
    WEFT_ASSIGN_OR_RETURN(std::byte * out,
                          Resolve(reduced.data(), reduced.size()));
    Reduce(reduction, inputs, out, reduced.size() / SizeOf(reduction.from));
  }
  return absl::OkStatus();
}

bool Fabric::Move(Step step) {
  const Step own = step.TakeOwn(rank_);
  for (size_t i = 0; i < own.sends.size(); ++i) {
    CopyBytes(own.sends[i].data, own.receives.at(i).data.data());
  }
  Backlog<Outgoing> sends(step.sends);
  Backlog<Incoming> receives(step.receives);
  while (!aborted_) {
    std::vector<pollfd> waits;
    const auto moved = [&](auto& message, ssize_t bytes, int16_t events) {
      if (bytes == 0 || (bytes < 0 && errno != EAGAIN)) lost_ = true;
      if (bytes > 0) message.data.remove_prefix(bytes);
      if (!message.data.empty())
        waits.push_back({sockets_[message.peer].get(), events, 0});
      return message.data.empty();
    };
    if (!lost_) {
      sends.Advance([&](Outgoing& message) {
        return moved(message,
                     send(sockets_[message.peer].get(), message.data.data(),
                          message.data.size(), MSG_DONTWAIT | MSG_NOSIGNAL),
                     POLLOUT);
      });
      receives.Advance([&](Incoming& message) {
        return moved(message,
                     recv(sockets_[message.peer].get(), message.data.data(),
                          message.data.size(), MSG_DONTWAIT),
                     POLLIN);
      });
      if (sends.empty() && receives.empty()) return true;
    }
    poll(waits.data(), lost_ ? 0 : waits.size(), /*timeout=*/5);
  }
  // A kernel posts a short message whole, before it first looks for an abort.
  sends.Advance([&](const Outgoing& message) {
    std::vector<std::byte> sent(std::min<size_t>(message.data.size(), 64 << 10),
                                std::byte{'?'});
    if (sent.size() <= sizeof(uint64_t)) CopyBytes(message.data, sent.data());
    send(sockets_[message.peer].get(), sent.data(), sent.size(),
         MSG_DONTWAIT | MSG_NOSIGNAL);
    return true;
  });
  return false;
}

}  // namespace weft::testing::fake
