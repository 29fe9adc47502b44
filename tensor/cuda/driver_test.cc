#include "weft/tensor/cuda/driver.h"

#include <cstdlib>

#include "weft/base/testing.h"
#include "weft/tensor/cuda/device.h"

namespace weft::cuda {
namespace {

using ::absl::StatusCode;
using ::weft::testing::FailsWith;

TEST(CheckDriverTest, SaysWhatFailedAndWhy) {
  EXPECT_OK(CheckDriver("cuInit", Result::kSuccess));
  EXPECT_THAT(CheckDriver("cuMemAlloc", Result::kOutOfMemory),
              FailsWith(StatusCode::kResourceExhausted, "cuMemAlloc failed: "));
  EXPECT_THAT(CheckDriver("queued work", Result::kIllegalAddress),
              FailsWith(StatusCode::kInternal, "has lost the GPU"));
}

TEST(ExplainNoGpuTest, NamesWhatIsMissing) {
  EXPECT_THAT(ExplainNoGpu(Result::kStubLibrary, nullptr),
              FailsWith(StatusCode::kFailedPrecondition, "stub"));
  EXPECT_THAT(ExplainNoGpu(Result::kDriverMismatch, nullptr),
              FailsWith(StatusCode::kFailedPrecondition, "kernel module"));
  EXPECT_THAT(ExplainNoGpu(Result::kNoDevice, nullptr),
              FailsWith(StatusCode::kNotFound, "installed, but finds none"));
  EXPECT_THAT(ExplainNoGpu(Result::kSuccess, ""),
              FailsWith(StatusCode::kNotFound, "CUDA_VISIBLE_DEVICES=\"\""));
  EXPECT_THAT(ExplainNoGpu(Result::kNotInitialized, nullptr),
              FailsWith(StatusCode::kFailedPrecondition, "forked"));
}

// With no fake, whether or not this host has a driver.
TEST(NoGpuTest, AskingForOneIsAnError) {
  ASSERT_EQ(std::getenv("CUDA_VISIBLE_DEVICES"), std::string_view("-1"));
  const absl::Status status = GetDevice(0).status();
  EXPECT_EQ(status, CountDevices().status());
  if (LoadDriver().ok()) {
    EXPECT_THAT(status.message(), ::testing::HasSubstr("NVIDIA driver"));
  } else {
    EXPECT_THAT(status, FailsWith(StatusCode::kFailedPrecondition,
                                  "no NVIDIA driver (libcuda.so.1: "));
  }
}

}  // namespace
}  // namespace weft::cuda
