#include "weft/tensor/cuda/status.h"

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"

namespace weft::cuda {
namespace {

using ::absl::StatusCode;
using ::weft::testing::FailsWith;

TEST(CheckTest, SaysWhoFailedAtWhatAndWhy) {
  EXPECT_OK(Check(cudaSuccess, "idling"));
  EXPECT_THAT(Check(cudaErrorMemoryAllocation, "allocating", "cuda:3"),
              FailsWith(StatusCode::kResourceExhausted,
                        "cuda:3 failed while allocating: out of memory "
                        "(cudaErrorMemoryAllocation)"));
  EXPECT_THAT(Check(cudaErrorNoKernelImageForDevice, "sorting"),
              FailsWith(StatusCode::kUnimplemented, "cuda_architectures"));
  EXPECT_THAT(Check(cudaErrorInsufficientDriver, "sorting"),
              FailsWith(StatusCode::kInternal, "update the NVIDIA driver"));
}

}  // namespace
}  // namespace weft::cuda
