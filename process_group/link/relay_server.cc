#include "weft/process_group/link/relay_server.h"

#include <map>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "absl/memory/memory.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/net/server.h"
#include "weft/process_group/link/protocol.h"
#include "weft/store/protocol.h"
#include "weft/store/service.h"

namespace weft {
namespace {

using net::PeerId;

// Passes frames between the connections of a room, which is one job.
class Switchboard final : public net::Service {
 public:
  bool OnMessage(PeerId peer, std::string_view message,
                 net::Peers& peers) override {
    WireReader reader(message);
    const uint8_t request = reader.U8();
    const auto seat = seats_.find(peer);
    if (seat == seats_.end()) {
      if (request != relay::kJoin || !Join(peer, reader)) return false;
    } else if (request == relay::kFrame || request == relay::kCredit) {
      return Forward(seat->second, message, peers);
    } else if (uint64_t number = 0;
               request != relay::kFlush || !reader.Read(number).done()) {
      return false;
    }
    peers.Send(peer, message);
    return true;
  }

  void OnClose(PeerId peer, net::Peers& /*peers*/) override {
    const auto node = seats_.extract(peer);
    if (node.empty()) return;
    const auto [room, rank] = node.mapped();
    auto& clients = room->second;
    const Client& gone = clients.at(rank);
    for (const uint32_t sender : gone.senders) {
      clients.at(sender).uncredited.erase(rank);
    }
    for (const auto& [receiver, cost] : gone.uncredited) {
      clients.at(receiver).senders.erase(rank);
    }
    clients.erase(rank);
    if (clients.empty()) rooms_.erase(room);
  }

 private:
  struct Client {
    PeerId peer = 0;
    std::unordered_map<uint32_t, size_t> uncredited;  // By receiver.
    std::unordered_set<uint32_t> senders;  // Those that list it as a receiver.
  };
  using Rooms = std::map<std::string, std::unordered_map<uint32_t, Client>>;

  struct Seat {
    Rooms::iterator room;
    uint32_t rank;
  };

  bool Join(PeerId peer, WireReader& reader) {
    const uint32_t rank = reader.U32();
    const std::string_view name = reader.Rest();
    if (!reader.ok()) return false;
    const auto room = rooms_.try_emplace(std::string(name)).first;
    if (!room->second.emplace(rank, Client{peer}).second) return false;
    seats_.emplace(peer, Seat{room, rank});
    return true;
  }

  static bool Forward(const Seat& seat, std::string_view message,
                      net::Peers& peers) {
    WireReader reader(message);
    const uint8_t request = reader.U8();
    const uint32_t from = reader.U32();
    const uint32_t to = reader.U32();
    const size_t cost = request == relay::kFrame
                            ? relay::Cost(reader.Rest().size())
                            : reader.U32();
    if (!reader.done() || from != seat.rank) return false;
    auto& room = seat.room->second;
    const auto sink = room.find(to);
    // The sender learns from the store that a rank has gone, and why.
    if (sink == room.end()) return true;

    if (request == relay::kFrame) {
      const auto [pair, is_new] = room.at(from).uncredited.try_emplace(to);
      if (is_new) sink->second.senders.insert(from);
      pair->second += cost;
      if (pair->second > relay::kMaxPairWindow) return false;
    } else {
      // Credit is given only for frames, so it cannot pile up either.
      const auto pair = sink->second.uncredited.find(from);
      if (pair == sink->second.uncredited.end() || cost < relay::Cost(0) ||
          cost > pair->second) {
        return false;
      }
      pair->second -= cost;
    }
    peers.Send(sink->second.peer, message);
    return true;
  }

  Rooms rooms_;
  std::unordered_map<PeerId, Seat> seats_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RelayServer>> RelayServer::Start(
    const Options& options) {
  if (options.token.empty()) {
    return absl::InvalidArgumentError(
        "the relay needs a token; give it and every rank the same secret in "
        "WEFT_TOKEN");
  }
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<net::Server> server,
      net::Server::Start(
          {.endpoint = options.endpoint,
           .token = options.token,
           .stall_timeout = options.stall_timeout,
           .ports = options.ports,
           .resolve_timeout = options.resolve_timeout},
          {{relay::kProtocol, std::make_shared<Switchboard>()},
           {store_internal::kProtocol, store_internal::NewService({})}}));
  return absl::WrapUnique(new RelayServer(std::move(server)));
}

RelayServer::RelayServer(std::unique_ptr<net::Server> server)
    : server_(std::move(server)) {}

RelayServer::~RelayServer() = default;

const Endpoint& RelayServer::endpoint() const { return server_->endpoint(); }

}  // namespace weft
