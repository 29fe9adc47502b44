#include "weft/tools/launch/rank.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace weft::launch {

absl::StatusOr<std::unique_ptr<Job>> JoinOn(
    const std::optional<DeviceChoice>& device) {
  WEFT_ASSIGN_OR_RETURN(JobOptions options, JobOptions::FromEnvironment());
  if (device && device->kind != "auto") options.device = *device;
  return Job::Create(std::move(options));
}

absl::StatusOr<std::vector<std::string>> GatherTexts(ProcessGroup& group,
                                                     std::string_view text) {
  constexpr size_t kRoom = 256;
  std::vector<uint8_t> own(text.begin(), text.end());
  own.resize(kRoom);
  std::vector<uint8_t> all(group.rank() == 0 ? kRoom * group.size() : 0);
  const Tensor input = Tensor::Borrow(absl::MakeSpan(own));
  const Tensor output = Tensor::Borrow(absl::MakeSpan(all));
  WEFT_RETURN_IF_ERROR(group.Gather(input, output, 0).Wait());
  std::vector<std::string> texts;
  for (auto room = all.begin(); room != all.end(); room += kRoom) {
    texts.emplace_back(room, std::find(room, room + kRoom, 0));
  }
  return texts;
}

}  // namespace weft::launch
