#include "weft/tools/launch/meeting_point.h"

#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/net/token.h"

namespace weft::launch {

absl::StatusOr<MeetingPoint> MeetingPoint::Open(const Options& options) {
  MeetingPoint point;
  point.endpoint = options.store.value_or(Endpoint{"127.0.0.1", 0});
  point.token = options.token;
  if (point.token.empty()) {
    WEFT_ASSIGN_OR_RETURN(point.token, NewToken());
  }
  if (options.node_rank == 0) {
    auto server = TcpStoreServer::Start(
        {.endpoint = point.endpoint, .token = point.token});
    if (!server.ok()) {
      return absl::Status(
          server.status().code(),
          absl::StrCat(
              "node 0 cannot serve the store: ", server.status().message(),
              options.store ? "; --store takes a free port on the host "
                              "of node 0, and only one node may have "
                              "--node-rank 0"
                            : ""));
    }
    point.server = *std::move(server);
    point.endpoint = point.server->endpoint();
  }
  point.variables = {{"WEFT_STORE", point.endpoint.ToString()},
                     {"WEFT_STORE_EXTERNAL", "1"},
                     {"WEFT_TOKEN", point.token}};
  return point;
}

}  // namespace weft::launch
