// What the programs that run as the ranks of a job share.

#ifndef WEFT_TOOLS_LAUNCH_RANK_H_
#define WEFT_TOOLS_LAUNCH_RANK_H_

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/weft.h"

namespace weft::launch {

// Job::FromEnvironment(), but `device` replaces WEFT_DEVICE unless it is absent
// or "auto".
absl::StatusOr<std::unique_ptr<Job>> JoinOn(
    const std::optional<DeviceChoice>& device);

// A collective. Gives rank 0 the first 256 bytes of each rank's `text`, and the
// other ranks nothing.
absl::StatusOr<std::vector<std::string>> GatherTexts(ProcessGroup& group,
                                                     std::string_view text);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_RANK_H_
