// The environment that each rank is started with.

#ifndef WEFT_TOOLS_LAUNCH_ENVIRONMENT_H_
#define WEFT_TOOLS_LAUNCH_ENVIRONMENT_H_

#include <map>
#include <string>
#include <vector>

#include "weft/tools/launch/options.h"

namespace weft::launch {

using Variables = std::map<std::string, std::string>;

// Where one node's ranks lie in the job.
struct Assignment {
  int first_rank = 0;
  int world_size = 1;
  int attempt = 0;  // How often the job has been restarted.
};

// "NAME=value" for each variable of a rank: this process's own, plus the rank's
// place and `meeting_point`. ReadVariables has refused those that this would
// change the meaning of.
std::vector<std::string> RankEnvironment(const Options& options,
                                         const Assignment& assignment,
                                         int local_rank,
                                         const Variables& meeting_point);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_ENVIRONMENT_H_
