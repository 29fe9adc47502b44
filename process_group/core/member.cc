#include "weft/process_group/member.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft {

std::string Describe(const Member& member, int rank) {
  if (member.host.empty() && member.pid == 0)
    return absl::StrCat("rank ", rank);
  return absl::StrCat("rank ", rank, " (",
                      member.job_rank == rank
                          ? ""
                          : absl::StrCat("job rank ", member.job_rank, ", "),
                      member.host, ", pid ", member.pid, ")");
}

std::string ListRanks(absl::Span<const int> ranks) {
  constexpr size_t kShown = 16;
  if (ranks.size() < 2) return absl::StrCat("rank ", absl::StrJoin(ranks, ""));
  if (ranks.size() > kShown) {
    return absl::StrCat("ranks ", absl::StrJoin(ranks.first(kShown), ", "),
                        " and ", ranks.size() - kShown, " more");
  }
  return absl::StrCat("ranks ",
                      absl::StrJoin(ranks.first(ranks.size() - 1), ", "),
                      " and ", ranks.back());
}

}  // namespace weft
