#include "weft/tools/launch/devices.h"

#include <array>
#include <utility>

namespace weft::launch {

absl::StatusOr<std::unique_ptr<Job>> JoinOn(
    const std::optional<DeviceChoice>& device) {
  WEFT_ASSIGN_OR_RETURN(JobOptions options, JobOptions::FromEnvironment());
  if (device && device->kind != "auto") options.device = *device;
  return Job::Create(std::move(options));
}

absl::StatusOr<std::vector<std::string>> GatherDeviceNames(
    ProcessGroup& group, const Device& device) {
  constexpr size_t kRoom = 32;
  std::array<char, kRoom> own = {};
  device.name().copy(own.data(), kRoom);
  std::string all(kRoom * group.size(), '\0');
  WEFT_RETURN_IF_ERROR(group
                           .AllGather(Tensor::Borrow(absl::MakeSpan(own)),
                                      Tensor::Borrow(absl::MakeSpan(all)))
                           .Wait());
  std::vector<std::string> names(group.size());
  for (size_t rank = 0; rank < names.size(); ++rank) {
    names[rank] = all.substr(rank * kRoom, kRoom);
    std::erase(names[rank], '\0');
  }
  return names;
}

}  // namespace weft::launch
