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

Profile Profile::From(const JobOptions& options) {
  return {.member = {options.rank, getpid(), options.host, options.cluster},
          .world_size = options.world_size,
          .backend = options.backend,
          .uses_relay = options.relay.has_value(),
          .has_accelerator = options.vendor != nullptr};
}

std::string Profile::Encode() const {
  return absl::StrCat(kGroupProtocolVersion, "\t", world_size, "\t", member.pid,
                      "\t", absl::CEscape(member.host), "\t",
                      absl::CEscape(member.cluster), "\t", Name(backend), "\t",
                      uses_relay ? "1" : "0", "\t",
                      has_accelerator ? "1" : "0");
}

absl::StatusOr<Profile> Profile::Decode(int rank, std::string_view text) {
  std::vector<std::string_view> fields = absl::StrSplit(text, '\t');
  if (fields.empty()) fields.emplace_back();
  if (fields[0] != absl::StrCat(kGroupProtocolVersion)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "rank ", rank, " speaks version ",
        absl::CEscape(fields[0].substr(0, 16)),
        " of Weft's group protocol, and this rank version ",
        kGroupProtocolVersion, "; build all ranks from one release"));
  }
  Profile profile = {.member = {.job_rank = rank}};
  if (fields.size() != 8 || !absl::SimpleAtoi(fields[1], &profile.world_size) ||
      !absl::SimpleAtoi(fields[2], &profile.member.pid) ||
      !absl::CUnescape(fields[3], &profile.member.host) ||
      !absl::CUnescape(fields[4], &profile.member.cluster) ||
      !absl::SimpleAtob(fields[6], &profile.uses_relay) ||
      !absl::SimpleAtob(fields[7], &profile.has_accelerator)) {
    return absl::DataLossError(
        absl::StrCat("rank ", rank, " sent a malformed profile"));
  }
  WEFT_ASSIGN_OR_RETURN(profile.backend, ParseBackendKind(fields[5]));
  return profile;
}

std::string Profile::Describe() const {
  return weft::Describe(member, member.job_rank);
}

}  // namespace weft
