#include "weft/process_group/ccl/nccl/nccl.h"

#include <cstdlib>

#include "weft/base/testing.h"
#include "weft/testing/fakes/nccl.h"

namespace weft::testing {
namespace {

using enum absl::StatusCode;

TEST(Nccl, SaysWhatIsMissing) {
  setenv("WEFT_NCCL_LIBRARY", " /no/such/libnccl.so\n", 1);
  EXPECT_THAT(nccl::Load(),
              FailsWith(kFailedPrecondition,
                        "cannot load NCCL: /no/such/libnccl.so: "));
  EXPECT_THAT(nccl::Load("libm.so.6"),
              FailsWith(kFailedPrecondition, "it has no ncclGetVersion"));
  setenv("WEFT_RCCL_LIBRARY", "/no/such/librccl.so", 1);
  EXPECT_THAT(nccl::LoadRccl(),
              FailsWith(kFailedPrecondition,
                        "cannot load RCCL: /no/such/librccl.so: "));
}

TEST(Nccl, ChecksTheVersion) {
  fake::SetVersion(20909);
  EXPECT_THAT(nccl::Load(""), FailsWith(kFailedPrecondition,
                                        "is NCCL 2.9.9; Weft needs 2.10.0"));
  fake::SetVersion(30001);
  EXPECT_THAT(nccl::Load(""), FailsWith(kFailedPrecondition, "is NCCL 3.0.1"));
  fake::SetVersion(21003);
  EXPECT_OK(nccl::Load(""));
}

TEST(Nccl, LeavesToTheHostWhatItWouldGetWrong) {
  ASSERT_OK_AND_ASSIGN(const auto library, nccl::Load(""));
  EXPECT_TRUE(library->CanReduce(DType::kBFloat16, ReduceOp::kAvg));
  EXPECT_FALSE(library->CanReduce(DType::kInt32, ReduceOp::kAvg));
  EXPECT_FALSE(library->CanReduce(DType::kBool, ReduceOp::kSum));
  EXPECT_THAT(library->AllReduce({}, nullptr, nullptr, 1, DType::kInt32,
                                 ReduceOp::kBitOr),
              FailsWith(kUnimplemented, "NCCL has no bit_or of int32"));
}

}  // namespace
}  // namespace weft::testing
