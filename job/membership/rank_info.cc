#include "weft/job/membership/rank_info.h"

#include <unistd.h>

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/call_header.h"

namespace weft {

RankInfo RankInfo::From(const JobOptions& options) {
  return {.member = {options.rank, getpid(), options.host, options.cluster},
          .world_size = options.world_size,
          .backend = options.backend,
          .uses_relay = options.relay.has_value(),
          .has_accelerator = options.vendor != nullptr};
}

std::string RankInfo::Encode() const {
  return absl::StrCat(kGroupProtocolVersion, "\t", world_size, "\t", member.pid,
                      "\t", absl::CEscape(member.host), "\t",
                      absl::CEscape(member.cluster), "\t", Name(backend), "\t",
                      uses_relay ? "1" : "0", "\t",
                      has_accelerator ? "1" : "0");
}

absl::StatusOr<RankInfo> RankInfo::Decode(int rank, std::string_view text) {
  std::vector<std::string_view> fields = absl::StrSplit(text, '\t');
  if (fields.empty()) fields.emplace_back();
  if (fields[0] != absl::StrCat(kGroupProtocolVersion)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "rank ", rank, " speaks version ",
        absl::CEscape(fields[0].substr(0, 16)),
        " of Weft's group protocol, and this rank version ",
        kGroupProtocolVersion, "; build all ranks from one release"));
  }
  RankInfo info = {.member = {.job_rank = rank}};
  if (fields.size() != 8 || !absl::SimpleAtoi(fields[1], &info.world_size) ||
      !absl::SimpleAtoi(fields[2], &info.member.pid) ||
      !absl::CUnescape(fields[3], &info.member.host) ||
      !absl::CUnescape(fields[4], &info.member.cluster) ||
      !absl::SimpleAtob(fields[6], &info.uses_relay) ||
      !absl::SimpleAtob(fields[7], &info.has_accelerator)) {
    return absl::DataLossError(
        absl::StrCat("rank ", rank, " sent a malformed profile"));
  }
  WEFT_ASSIGN_OR_RETURN(info.backend, ParseBackendKind(fields[5]));
  return info;
}

std::string RankInfo::Describe() const {
  return weft::Describe(member, member.job_rank);
}

}  // namespace weft
