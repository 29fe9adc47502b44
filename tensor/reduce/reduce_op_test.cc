#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/tensor/reduce.h"

namespace weft {
namespace {

auto IsRefused(const char* reason) {
  return testing::FailsWith(absl::StatusCode::kInvalidArgument, reason);
}

TEST(ReduceOpTest, KeepsWireValuesAndNames) {
  int wire_value = 0;
  for (const char* name : {"sum", "product", "min", "max", "avg", "bit_and",
                           "bit_or", "bit_xor"}) {
    const auto op = static_cast<ReduceOp>(wire_value++);
    EXPECT_EQ(Name(op), name);
    EXPECT_EQ(ParseReduceOp(name).value(), op);
  }
  EXPECT_EQ(Name(static_cast<ReduceOp>(wire_value)), "unknown");
}

TEST(ReduceOpTest, ParsesWhatPeopleType) {
  EXPECT_EQ(ParseReduceOp(" SUM ").value(), ReduceOp::kSum);
  EXPECT_EQ(ParseReduceOp("prod").value(), ReduceOp::kProduct);
  EXPECT_EQ(ParseReduceOp("Mean").value(), ReduceOp::kAvg);
  EXPECT_EQ(ParseReduceOp("band").value(), ReduceOp::kBitAnd);
  EXPECT_EQ(ParseReduceOp("xor").value(), ReduceOp::kBitXor);
  EXPECT_THAT(ParseReduceOp("median"), IsRefused("use one of sum, product"));
}

TEST(ReduceOpTest, RefusesOnlyWhatHasNoMeaning) {
  EXPECT_THAT(CheckReduction(DType::kBFloat16, ReduceOp::kBitOr),
              IsRefused("bit_or is not defined on bfloat16"));
  EXPECT_THAT(CheckReduction(DType::kBool, ReduceOp::kAvg), IsRefused("bool"));
  EXPECT_THAT(CheckReduction(static_cast<DType>(20), ReduceOp::kSum),
              IsRefused("dtype 20"));
  EXPECT_THAT(CheckReduction(DType::kFloat4E2M1FnX2, ReduceOp::kMax),
              IsRefused("max is not defined on float4_e2m1fn_x2"));
  EXPECT_THAT(CheckReduction(DType::kInt8, static_cast<ReduceOp>(8)),
              IsRefused("operator 8"));

  int refused = 0;
  for (const DType dtype : kAllDTypes) {
    for (const ReduceOp op : kAllReduceOps) {
      if (!CheckReduction(dtype, op).ok()) ++refused;
    }
  }
  // Floats by bitwise operators, bool avg, and float4 by any.
  EXPECT_EQ(refused, 10 * 3 + 1 + 8);
}

TEST(ReduceOpTest, WidensNarrowFloatsAndIntegerAverages) {
  EXPECT_EQ(AccumulatorType(DType::kFloat16, ReduceOp::kMin), DType::kFloat32);
  EXPECT_EQ(AccumulatorType(DType::kBFloat16, ReduceOp::kSum), DType::kFloat32);
  EXPECT_EQ(AccumulatorType(DType::kFloat8E5M2, ReduceOp::kSum),
            DType::kFloat32);
  EXPECT_EQ(AccumulatorType(DType::kInt8, ReduceOp::kSum), DType::kInt8);
  for (const DType dtype : {DType::kInt8, DType::kUint8, DType::kInt16,
                            DType::kUint16, DType::kInt32, DType::kUint32}) {
    EXPECT_EQ(AccumulatorType(dtype, ReduceOp::kAvg), DType::kInt64);
  }
  EXPECT_EQ(AccumulatorType(DType::kUint64, ReduceOp::kAvg), DType::kUint64);
}

}  // namespace
}  // namespace weft
