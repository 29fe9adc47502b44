// NVIDIA as a job finds it: Weft's own CUDA device and NCCL adapter, on the
// fakes that this target links.

#ifndef WEFT_TESTING_FAKES_VENDOR_H_
#define WEFT_TESTING_FAKES_VENDOR_H_

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/process_group/ccl/nccl/nccl.h"
#include "weft/process_group/ccl/vendor.h"
#include "weft/tensor/cuda/device.h"

namespace weft::testing::fake {

// It shows a rank some of the GPUs, as CUDA_VISIBLE_DEVICES would a process.
class Nvidia final : public ccl::Vendor {
 public:
  explicit Nvidia(std::vector<int> gpus) : gpus_(std::move(gpus)) {}

  std::string_view name() const override { return "cuda"; }

  absl::StatusOr<int> CountDevices() override {
    if (gpus_.empty()) return absl::FailedPreconditionError("there is no GPU");
    return static_cast<int>(gpus_.size());
  }

  absl::StatusOr<Device*> GetDevice(int index) override {
    if (index < std::ssize(gpus_)) return cuda::GetDevice(gpus_[index]);
    return absl::OutOfRangeError("there is no such GPU");
  }

  // The fake is in the program itself, not in a file.
  absl::StatusOr<std::shared_ptr<ccl::Library>> LoadLibrary() override {
    return nccl::Load("");
  }

 private:
  const std::vector<int> gpus_;
};

}  // namespace weft::testing::fake

#endif  // WEFT_TESTING_FAKES_VENDOR_H_
