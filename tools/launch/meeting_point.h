// What the launcher serves so that ranks and nodes can find each other.

#ifndef WEFT_TOOLS_LAUNCH_MEETING_POINT_H_
#define WEFT_TOOLS_LAUNCH_MEETING_POINT_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "weft/net/endpoint.h"
#include "weft/tools/launch/environment.h"
#include "weft/tools/launch/options.h"

namespace weft::launch {

struct MeetingPoint {
  // Node 0 starts serving. The others only note where it will.
  static absl::StatusOr<MeetingPoint> Open(const Options& options);

  // Where a store answers, and what it asks for.
  Endpoint endpoint;
  std::string token;
  // What leads a rank there.
  Variables variables;
  // Null except on node 0.
  std::shared_ptr<void> server;
};

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_MEETING_POINT_H_
