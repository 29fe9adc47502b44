#include <cstdint>
#include <cstdlib>
#include <memory>

#include "gtest/gtest.h"
#include "weft/tensor/reduce.h"

namespace weft {
namespace {

TEST(ReduceLargeTest, TakesMoreElementsThanAnInt32Counts) {
  constexpr size_t kCount = (size_t{1} << 31) + 275;
  // Pages of calloc() that are only read take no memory.
  using Buffer = std::unique_ptr<uint8_t[], decltype(&std::free)>;
  const Buffer a(static_cast<uint8_t*>(std::calloc(kCount, 1)), std::free);
  const Buffer b(static_cast<uint8_t*>(std::calloc(kCount, 1)), std::free);
  ASSERT_TRUE(a != nullptr && b != nullptr);

  const size_t marks[] = {0, kCount / 2, INT32_MAX, size_t{1} << 31,
                          kCount - 1};
  uint8_t value = 0;
  for (const size_t at : marks) {
    a[at] = ++value;
    b[at] = 10 * value;
  }
  Reduce({ReduceOp::kSum, DType::kUint8, DType::kUint8}, {a.get(), b.get()},
         a.get(), kCount);
  value = 0;
  for (const size_t at : marks) EXPECT_EQ(a[at], 11 * ++value) << at;
}

}  // namespace
}  // namespace weft
