// What the programs that take --device share.

#ifndef WEFT_TOOLS_LAUNCH_DEVICES_H_
#define WEFT_TOOLS_LAUNCH_DEVICES_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/weft.h"

namespace weft::launch {

// Job::FromEnvironment(), but `device` replaces WEFT_DEVICE unless it is absent
// or "auto".
absl::StatusOr<std::unique_ptr<Job>> JoinOn(
    const std::optional<DeviceChoice>& device);

// A collective. Gives the name of each rank's `device`.
absl::StatusOr<std::vector<std::string>> GatherDeviceNames(
    ProcessGroup& group, const Device& device);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_DEVICES_H_
