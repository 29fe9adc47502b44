// What a rank tells the others about itself on joining a job.

#ifndef WEFT_JOB_MEMBERSHIP_RANK_INFO_H_
#define WEFT_JOB_MEMBERSHIP_RANK_INFO_H_

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/job/options.h"
#include "weft/process_group/member.h"

namespace weft {

struct RankInfo {
  // Of this process.
  static RankInfo From(const JobOptions& options);

  // Refuses another version of the protocol, by number.
  static absl::StatusOr<RankInfo> Decode(int rank, std::string_view bytes);
  std::string Encode() const;
  static auto Fields(auto& self) {
    return std::tie(self.member.pid, self.member.host, self.member.cluster,
                    self.world_size, self.uses_relay, self.has_accelerator);
  }

  // "rank 2 (node-b, pid 8812)".
  std::string Describe() const;

  Member member;
  int world_size = 0;
  BackendKind backend = BackendKind::kAuto;
  bool uses_relay = false;
  bool has_accelerator = false;
};

// Every rank's info, in little more than a process id each where neighbours in
// the list differ in nothing else.
std::string EncodeRoster(absl::Span<const RankInfo> ranks);
absl::StatusOr<std::vector<RankInfo>> DecodeRoster(std::string_view bytes);

// Whether the two ranks' settings let them be in one job.
absl::Status CheckSameJob(const RankInfo& self, const RankInfo& other);

// Refuses a world in which only some ranks have a cluster label. Each of the
// others would be a cluster of its own, which nobody means.
absl::Status CheckClusterLabels(absl::Span<const RankInfo> ranks);

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_RANK_INFO_H_
