#include "weft/tools/launch/environment.h"

#include <unistd.h>

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace weft::launch {

std::vector<std::string> RankEnvironment(const Options& options,
                                         const Assignment& assignment,
                                         int local_rank,
                                         const Variables& meeting_point) {
  Variables variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::pair<std::string, std::string> variable =
        absl::StrSplit(*entry, absl::MaxSplits('=', 1));
    variables.insert(variable);
  }
  // The launcher serves there, under whichever name `meeting_point` has.
  variables.erase("WEFT_STORE");
  for (const auto& [name, value] : meeting_point) variables[name] = value;

  const int rank = assignment.first_rank + local_rank;
  variables["WEFT_RANK"] = absl::StrCat(rank);
  variables["WEFT_WORLD_SIZE"] = absl::StrCat(assignment.world_size);
  variables["WEFT_LOCAL_RANK"] = absl::StrCat(local_rank);
  variables["WEFT_LOCAL_WORLD_SIZE"] = absl::StrCat(options.ranks);
  variables["WEFT_NODE_RANK"] = absl::StrCat(options.node_rank);
  variables["WEFT_ATTEMPT"] = absl::StrCat(assignment.attempt);
  int first = 0;
  for (size_t i = 0; i < options.clusters.size() && first <= rank; ++i) {
    variables["WEFT_CLUSTER"] = absl::StrCat(i);
    first += options.clusters[i];
  }

  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) {
    entries.push_back(absl::StrCat(name, "=", value));
  }
  return entries;
}

}  // namespace weft::launch
