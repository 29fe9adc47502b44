#include "weft/job/membership/rank_info.h"

#include <unistd.h>

#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/process_group/call_header.h"

namespace weft {

RankInfo RankInfo::From(const JobOptions& options) {
  return {.member = {options.rank, getpid(), options.host, options.cluster},
          .world_size = options.world_size,
          .backend = options.backend,
          .uses_relay = options.relay.has_value(),
          .has_accelerator = options.vendor != nullptr};
}

// Every version starts with its number in decimal, and a tab.
std::string RankInfo::Encode() const {
  return absl::StrCat(kGroupProtocolVersion, "\t",
                      WireEncode(*this, Name(backend)));
}

absl::StatusOr<RankInfo> RankInfo::Decode(int rank, std::string_view bytes) {
  WireReader in(bytes);
  if (const std::string_view version = in.Until('\t');
      version != absl::StrCat(kGroupProtocolVersion)) {
    return absl::FailedPreconditionError(absl::StrCat(
        "rank ", rank, " speaks version ", absl::CEscape(version.substr(0, 16)),
        " of Weft's group protocol, and this rank version ",
        kGroupProtocolVersion, "; build all ranks from one release"));
  }
  RankInfo info = {.member = {.job_rank = rank}};
  std::string_view backend;
  if (!in.Read(info, backend).done()) {
    return absl::DataLossError(
        absl::StrCat("rank ", rank, " sent a malformed rank info"));
  }
  WEFT_ASSIGN_OR_RETURN(info.backend, ParseBackendKind(backend));
  return info;
}

std::string RankInfo::Describe() const {
  return weft::Describe(member, member.job_rank);
}

// Runs of ranks, each as an info without a process id, and a list of those.
std::string EncodeRoster(absl::Span<const RankInfo> ranks) {
  const auto shared_part = [&](size_t rank) {
    RankInfo info = ranks[rank];
    info.member.pid = 0;
    return info.Encode();
  };
  WireWriter out;
  for (size_t rank = 0; rank < ranks.size();) {
    const std::string shared = shared_part(rank);
    std::vector<pid_t> pids;
    for (; rank < ranks.size() && shared_part(rank) == shared; ++rank) {
      pids.push_back(static_cast<pid_t>(ranks[rank].member.pid));
    }
    out.Write(shared, pids);
  }
  return out.Take();
}

absl::StatusOr<std::vector<RankInfo>> DecodeRoster(std::string_view bytes) {
  std::vector<RankInfo> ranks;
  for (WireReader in(bytes); !in.done();) {
    std::string_view shared;
    std::vector<pid_t> pids;
    if (!in.Read(shared, pids).ok()) {
      return absl::DataLossError("rank 0 sent a malformed list of ranks");
    }
    WEFT_ASSIGN_OR_RETURN(RankInfo info, RankInfo::Decode(0, shared));
    for (const pid_t pid : pids) {
      info.member.job_rank = static_cast<int>(ranks.size());
      info.member.pid = pid;
      ranks.push_back(info);
    }
  }
  return ranks;
}

absl::Status CheckSameJob(const RankInfo& self, const RankInfo& other) {
  if (other.world_size != self.world_size ||
      other.member.job_rank >= self.world_size) {
    return absl::InvalidArgumentError(
        absl::StrCat(other.Describe(), " has world size ", other.world_size,
                     ", ", self.Describe(), " has ", self.world_size));
  }
  if (other.uses_relay != self.uses_relay) {
    return absl::InvalidArgumentError(
        absl::StrCat("WEFT_RELAY is set on only one of ", other.Describe(),
                     " and ", self.Describe()));
  }
  return absl::OkStatus();
}

absl::Status CheckClusterLabels(absl::Span<const RankInfo> ranks) {
  std::vector<int> unlabelled;
  const RankInfo* labelled = nullptr;
  for (const RankInfo& rank : ranks) {
    if (rank.member.cluster.empty()) {
      unlabelled.push_back(rank.member.job_rank);
    } else if (labelled == nullptr) {
      labelled = &rank;
    }
  }
  if (unlabelled.empty() || labelled == nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("WEFT_CLUSTER is unset on ",
                   unlabelled.size() == 1 ? ranks[unlabelled[0]].Describe()
                                          : ListRanks(unlabelled),
                   " but is \"", labelled->member.cluster, "\" on ",
                   labelled->Describe(), "; set it on every rank or on none"));
}

}  // namespace weft
