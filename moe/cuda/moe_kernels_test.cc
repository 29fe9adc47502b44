// The kernels on a GPU.

#include "weft/base/testing.h"
#include "weft/moe/conformance/kernel_suite.h"
#include "weft/moe/cuda/kernels.h"
#include "weft/moe/kernels/builtin_kernels.h"
#include "weft/tensor/cuda/testing.h"

namespace weft::testing {
namespace {

void TakeGpu(Device*& device) { ASSIGN_GPU_OR_SKIP(device, 0); }

INSTANTIATE_TEST_SUITE_P(, KernelTest,
                         ::testing::Values(KernelSubject{
                             "Cuda", &moe::CudaKernels(), TakeGpu}),
                         ::testing::PrintToStringParamName());

TEST(BuiltinKernelsTest, AreTheseForACudaDevice) {
  ASSIGN_GPU_OR_SKIP(Device* const gpu, 0);
  EXPECT_EQ(moe::BuiltinKernels(*gpu), &moe::CudaKernels());
}

}  // namespace
}  // namespace weft::testing
