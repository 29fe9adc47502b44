// What a small collective does with tensors must stay off the heap.

#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/tensor/copy.h"
#include "weft/tensor/reduce.h"
#include "weft/tensor/tensor.h"
#include "weft/testing/harness/allocations.h"

namespace weft {
namespace {

using testing::allocations;

TEST(AllocationTest, OnlyEmptyAllocates) {
  const int at_first = allocations;
  ASSERT_OK_AND_ASSIGN(const Tensor owning,
                       Tensor::Empty(DType::kInt32, {1, 1, 1, 1, 1, 1, 2, 4}));
  const int before = allocations;
  ASSERT_GT(before, at_first);

  int32_t values[] = {1, 2, 3, 4};
  const Tensor borrowed = Tensor::Borrow(absl::MakeSpan(values));
  const absl::StatusOr<Tensor> slice = Tensor(owning).Slice(4, 4);
  ASSERT_TRUE(slice.ok());
  ASSERT_TRUE(Copy(borrowed, *slice).ok());
  for (const ReduceOp op : kAllReduceOps) {
    ASSERT_TRUE(CheckReduction(DType::kInt32, op).ok());
    Reduce({op, DType::kInt32, DType::kInt32, 2}, {values, slice->data()},
           values, 4);
  }
  EXPECT_EQ(allocations, before);
}

}  // namespace
}  // namespace weft
