// A group's flight recorder as text. docs/diagnosis.md lists the fields.

#ifndef WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_DUMP_H_
#define WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_DUMP_H_

#include <string>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/core/flight_recorder.h"
#include "weft/process_group/member.h"

namespace weft {

struct GroupHistory {
  std::string ToJson() const;
  // In the Trace Event format of Chrome, which Perfetto opens.
  std::string ToTrace() const;

  std::string group;
  std::string backend;
  absl::Span<const Member> members;
  int rank = 0;
  absl::Status status;
  FlightRecorder::Snapshot recorder;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_FLIGHT_RECORDER_DUMP_H_
