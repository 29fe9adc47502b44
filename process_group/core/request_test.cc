#include "weft/process_group/core/request.h"

#include <array>
#include <limits>
#include <vector>

#include "weft/base/testing.h"

namespace weft {
namespace {

using enum Collective;

auto Refused(const char* text) {
  return testing::FailsWith(absl::StatusCode::kInvalidArgument, text);
}

// Checks calls as rank 1 of 3.
class RequestTest : public ::testing::Test {
 protected:
  Tensor At(int offset, int count, DType dtype = DType::kFloat32) {
    return Tensor::Borrow(&memory_[offset], dtype, count);
  }

  static absl::Status Check(Collective collective, const Tensor& in,
                            const Tensor& out, Request rest = {}) {
    rest.collective = collective;
    rest.in = {&in, 1};
    rest.out = {&out, 1};
    return Validate(rest, 1, 3);
  }

  static absl::Status CheckList(const std::vector<Tensor>& in,
                                const std::vector<Tensor>& out) {
    return Validate({kAllReduce, Form::kList, in, out}, 1, 3);
  }

  std::array<float, 100> memory_ = {};
};

TEST_F(RequestTest, SizesThatDoNotFitAreRefusedWithTheNumbers) {
  EXPECT_THAT(Check(kScatter, At(0, 10), At(50, 3), {.root = 1}),
              Refused("10 elements do not divide among 3 ranks (1 left over)"));
  EXPECT_THAT(
      Check(kAllGather, At(0, 4), At(50, 11)),
      Refused("has 11 elements, but an input of 4 on 3 ranks needs 12"));
  EXPECT_THAT(Check(kAllReduce, At(0, 4), At(50, 5)), Refused("needs 4"));
  EXPECT_THAT(Check(kReduceScatter, At(0, 12), At(50, 3)), Refused("needs 4"));
  for (const int root : {-1, 3}) {
    EXPECT_THAT(Check(kBroadcast, At(0, 4), At(0, 4), {.root = root}),
                Refused("is out of range for a group of 3"));
  }
}

TEST_F(RequestTest, WhatARankDoesNotUseIsNotChecked) {
  EXPECT_OK(Check(kScatter, At(0, 10, DType::kBool), At(0, 3), {.root = 2}));
  EXPECT_OK(Check(kGather, At(0, 3), At(1, 1), {.form = Form::kUneven}));
}

TEST_F(RequestTest, UnevenCountsMustDescribeTheTensor) {
  const auto check = [&](const std::vector<int64_t>& counts) {
    return Check(kAllGather, At(0, 2), At(50, 6),
                 {.form = Form::kUneven, .out_counts = counts});
  };
  EXPECT_OK(check({0, 2, 4}));
  EXPECT_THAT(check({4, 2}), Refused("2 output counts for 3 ranks"));
  EXPECT_THAT(check({5, 2, -1}), Refused("count for rank 2 is -1"));
  EXPECT_THAT(check({std::numeric_limits<int64_t>::max(), 2, 0}),
              Refused("too large"));
  EXPECT_THAT(check({1, 2, 4}), Refused("add up to 7, but the output has 6"));
  EXPECT_THAT(check({1, 3, 2}),
              Refused("sends itself 2 elements but receives 3"));
}

TEST_F(RequestTest, BuffersAreClearOfEachOtherOrExactlyInPlace) {
  EXPECT_OK(Check(kAllReduce, At(0, 4), At(4, 4)));
  EXPECT_OK(Check(kAllGather, At(4, 4), At(0, 12)));
  EXPECT_THAT(Check(kAllReduce, At(0, 4), At(3, 4)),
              Refused("(16 bytes, at offset 12 from it) partly overlap"));
  EXPECT_THAT(Check(kAllGather, At(0, 4), At(0, 12)),
              Refused("partly overlap"));
  EXPECT_THAT(Check(kReduceScatter, At(0, 12), At(8, 4)),
              Refused("partly overlap"));

  const std::vector<int64_t> to = {1, 2, 3};
  const std::vector<int64_t> from = {1, 2, 4};
  EXPECT_THAT(
      Check(kAllToAll, At(0, 6), At(0, 7),
            {.form = Form::kUneven, .in_counts = to, .out_counts = from}),
      Refused("partly overlap"));
}

TEST_F(RequestTest, AListMayShareInputsButNotOutputs) {
  EXPECT_OK(CheckList({At(0, 4), At(0, 8)}, {At(20, 4), At(24, 8)}));
  EXPECT_THAT(CheckList({At(0, 4), At(0, 4)}, {At(0, 4), At(0, 4)}),
              Refused("tensors 0 and 1 overlap"));
  EXPECT_THAT(CheckList({At(0, 30), At(1, 0), At(2, 1)},
                        {At(50, 30), At(1, 0), At(29, 1)}),
              Refused("tensors 0 and 2 overlap"));
  EXPECT_THAT(CheckList({At(0, 4)}, {}), Refused("1 inputs but 0 outputs"));
  EXPECT_THAT(CheckList({At(0, 1), At(1, 1)}, {At(5, 1), At(6, 2)}),
              Refused("tensor 1: the output has 2"));
}

TEST_F(RequestTest, TypesAndAccessAreChecked) {
  const Tensor constant = Tensor::Borrow(absl::MakeConstSpan(memory_));
  EXPECT_OK(Check(kBroadcast, constant, constant, {.root = 1}));
  EXPECT_THAT(Check(kBroadcast, constant, constant), Refused("is read-only"));
  EXPECT_THAT(Check(kAllReduce, At(0, 4), At(8, 4, DType::kInt32)),
              Refused("the input is float32[4] but the output is int32[4]"));
  EXPECT_THAT(Check(kAllReduce, At(0, 4), At(8, 4), {.op = ReduceOp::kBitXor}),
              Refused("bit_xor"));
  EXPECT_THAT(
      Check(kAllReduce, Tensor::Borrow(nullptr, DType::kFloat32, 4), At(0, 4)),
      Refused("has no memory"));
  EXPECT_THAT(Validate({.collective = kAllReduce, .form = Form::kFolded}, 1, 3),
              Refused("no inputs"));

  const Tensor empty = Tensor::Wrap(nullptr, DType::kFloat32, {3, 0}).value();
  EXPECT_OK(Check(kAllToAll, empty, empty));
}

}  // namespace
}  // namespace weft
