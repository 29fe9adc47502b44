// What a small collective does with tensors must stay off the heap. This is a
// program of its own because it replaces operator new.

#include <cstdlib>
#include <new>

#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/tensor/copy.h"
#include "weft/tensor/reduce.h"
#include "weft/tensor/tensor.h"

namespace {
thread_local int allocations = 0;
}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept {
  std::free(block);
}

namespace weft {
namespace {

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
