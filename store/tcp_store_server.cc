#include "weft/store/tcp_store_server.h"

#include <utility>

#include "absl/memory/memory.h"
#include "weft/base/status_macros.h"
#include "weft/net/server.h"
#include "weft/store/protocol.h"
#include "weft/store/service.h"

namespace weft {

absl::StatusOr<std::unique_ptr<TcpStoreServer>> TcpStoreServer::Start(
    const Options& options) {
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<net::Server> server,
      net::Server::Start({.endpoint = options.endpoint,
                          .token = options.token,
                          .max_backlog_bytes = options.max_backlog_bytes,
                          .handshake_timeout = options.handshake_timeout,
                          .stall_timeout = options.stall_timeout,
                          .ports = options.ports,
                          .resolve_timeout = options.resolve_timeout},
                         {{store_internal::kProtocol,
                           store_internal::NewService(options.limits)}}));
  return absl::WrapUnique(new TcpStoreServer(std::move(server)));
}

TcpStoreServer::TcpStoreServer(std::unique_ptr<net::Server> server)
    : server_(std::move(server)) {}

TcpStoreServer::~TcpStoreServer() = default;

const Endpoint& TcpStoreServer::endpoint() const { return server_->endpoint(); }

}  // namespace weft
