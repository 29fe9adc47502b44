// What a rank says of itself when asked through the store. A thread of its own
// answers, so a rank can be asked whatever its program is doing.

#ifndef WEFT_JOB_DIAGNOSTICS_REPORT_H_
#define WEFT_JOB_DIAGNOSTICS_REPORT_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/process_group/control_channel.h"

namespace weft {

struct GroupReport {
  // The ranks follow these, in a shorter form than a list.
  static auto Fields(auto& self) {
    return std::tie(self.id, self.name, self.failure, self.progress,
                    self.waiting);
  }

  std::string id;  // The same on every member, and on no other group.
  std::string name;
  std::vector<int> job_ranks;
  std::string failure;  // Empty while it works.
  Progress progress;
  std::vector<Waiting> waiting;
};

// The `sequence` of the waits for a group to be made, and to be shrunk.
inline constexpr int64_t kMakingGroup = -1;
inline constexpr int64_t kShrinking = -2;

struct RankReport {
  // Refuses another version of the protocol, by number.
  static absl::StatusOr<RankReport> Decode(std::string_view bytes);
  std::string Encode() const;

  // Completes a sentence about the rank: "is alive and last finished ...".
  std::string Whereabouts() const;

  int world_size = 0;
  bool joined = false;
  std::vector<GroupReport> groups;  // Oldest first.
};

}  // namespace weft

#endif  // WEFT_JOB_DIAGNOSTICS_REPORT_H_
