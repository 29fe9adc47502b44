#include "weft/tools/launch/meeting_point.h"

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/net/token.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/store/tcp_store_server.h"

namespace weft::launch {
namespace {

template <typename Server>
absl::Status Serve(const Options& options, MeetingPoint& point) {
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Server> server,
                        Server::Start({.endpoint = point.endpoint,
                                       .token = point.token,
                                       .ports = options.ports,
                                       .resolve_timeout = options.timeout}));
  point.endpoint = server->endpoint();
  point.server = std::move(server);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MeetingPoint> MeetingPoint::Open(const Options& options) {
  MeetingPoint point;
  point.endpoint = options.store.value_or(Endpoint{"127.0.0.1", 0});
  point.token = options.token;
  if (point.token.empty()) {
    WEFT_ASSIGN_OR_RETURN(point.token, NewToken());
  }
  if (options.node_rank == 0) {
    const absl::Status status = options.relay
                                    ? Serve<RelayServer>(options, point)
                                    : Serve<TcpStoreServer>(options, point);
    if (!status.ok()) {
      return absl::Status(
          status.code(),
          absl::StrCat(
              "node 0 cannot serve the store: ", status.message(),
              options.store
                  ? "; --store, or WEFT_STORE, takes a free port on the host "
                    "of node 0, and only one node may have "
                    "--node-rank 0"
                  : ""));
    }
  }
  point.variables = {
      {options.relay ? "WEFT_RELAY" : "WEFT_STORE", point.endpoint.ToString()},
      {"WEFT_STORE_EXTERNAL", "1"},
      {"WEFT_TOKEN", point.token}};
  return point;
}

}  // namespace weft::launch
