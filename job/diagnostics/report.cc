#include "weft/job/diagnostics/report.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/wire.h"
#include "weft/job/options.h"

namespace weft {
namespace {

// A job's ranks in all of a rank's groups, which bounds what Decode allocates.
constexpr size_t kMostRanks = 1 << 24;

// As runs of consecutive ranks, so that the world takes a few bytes.
void WriteRanks(const std::vector<int>& ranks, WireWriter& out) {
  for (size_t first = 0, end = 0; first < ranks.size(); first = end) {
    for (++end; end < ranks.size() && ranks[end] == ranks[end - 1] + 1;) ++end;
    out.U32(end - first).U32(ranks[first]);
  }
  out.U32(0);
}

std::vector<int> ReadRanks(WireReader& in, uint32_t world_size,
                           size_t& budget) {
  std::vector<int> ranks;
  while (const uint32_t length = in.U32()) {
    const uint32_t first = in.U32();
    if (first >= world_size || length > world_size - first || length > budget) {
      in.Fail();
      break;
    }
    budget -= length;
    for (uint32_t i = 0; i < length; ++i) {
      ranks.push_back(static_cast<int>(first + i));
    }
  }
  return ranks;
}

}  // namespace

std::string RankReport::Encode() const {
  WireWriter out;
  out.U32(kGroupProtocolVersion).Write(world_size, joined).U32(groups.size());
  for (const GroupReport& group : groups) {
    WriteRanks(group.job_ranks, out.Write(group));
  }
  return out.Take();
}

absl::StatusOr<RankReport> RankReport::Decode(std::string_view bytes) {
  WireReader in(bytes);
  if (const uint32_t version = in.U32();
      in.ok() && version != kGroupProtocolVersion) {
    return absl::FailedPreconditionError(
        absl::StrCat("it speaks version ", version,
                     " of Weft's group protocol, not ", kGroupProtocolVersion));
  }
  RankReport report;
  in.Read(report.world_size, report.joined);
  if (report.world_size < 1 || report.world_size > kMaxWorldSize) in.Fail();
  size_t budget = kMostRanks;
  for (uint32_t groups = in.U32(); groups > 0 && in.ok(); --groups) {
    GroupReport& group = report.groups.emplace_back();
    group.job_ranks = ReadRanks(in.Read(group), report.world_size, budget);
    for (const Waiting& call : group.waiting) {
      if (call.peer >= std::ssize(group.job_ranks)) in.Fail();
    }
  }
  if (!in.done()) return absl::DataLossError("its report is malformed");
  return report;
}

std::string RankReport::Whereabouts() const {
  constexpr size_t kShown = 3;
  std::vector<std::string> calls;
  for (const GroupReport& group : groups) {
    if (group.progress.finished == 0 || calls.size() == kShown) continue;
    calls.push_back(absl::StrCat(Name(group.progress.last_finished), " #",
                                 group.progress.finished, " on group \"",
                                 group.name, "\""));
  }
  if (calls.empty()) return "is alive and has not finished a collective yet";
  return absl::StrCat("is alive and last finished ",
                      absl::StrJoin(calls, ", "));
}

}  // namespace weft
