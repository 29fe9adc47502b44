// What a rank tells the others about itself on joining a job.

#ifndef WEFT_JOB_MEMBERSHIP_RANK_INFO_H_
#define WEFT_JOB_MEMBERSHIP_RANK_INFO_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/job/options.h"
#include "weft/process_group/member.h"

namespace weft {

struct RankInfo {
  // Of this process.
  static RankInfo From(const JobOptions& options);

  // Refuses another version of the protocol, by number.
  static absl::StatusOr<RankInfo> Decode(int rank, std::string_view text);
  std::string Encode() const;

  // "rank 2 (node-b, pid 8812)".
  std::string Describe() const;

  Member member;
  int world_size = 0;
  BackendKind backend = BackendKind::kAuto;
  bool uses_relay = false;
  bool has_accelerator = false;
};

}  // namespace weft

#endif  // WEFT_JOB_MEMBERSHIP_RANK_INFO_H_
