#include "weft/tensor/float16.h"

#include <bit>
#include <cmath>
#include <limits>

#include "gtest/gtest.h"

namespace weft {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

static_assert(sizeof(Float16) == 2 && sizeof(BFloat16) == 2);
static_assert(Float16(1.0f).bits() == 0x3C00);
static_assert(BFloat16(1.0f).bits() == 0x3F80);

// Walks all finite values by IEEE 754's definition. Each must convert exactly,
// and the floats around its midpoint with the next must round as promised. The
// greatest value's next is infinity.
template <typename T>
void CheckEveryValue(int fraction_bits, int bias) {
  const int unit = 1 << fraction_bits;
  const auto value_of = [=](int bits) {
    return bits < unit ? std::ldexp(bits, 1 - bias - fraction_bits)
                       : std::ldexp(unit + bits % unit,
                                    bits / unit - bias - fraction_bits);
  };
  for (const int sign : {0, 0x8000}) {
    const float one = sign == 0 ? 1.0f : -1.0f;
    for (int bits = 0; bits < 0x8000 - unit; ++bits) {
      const float value = one * static_cast<float>(value_of(bits));
      const float middle =
          one * static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
      const int self = sign + bits;
      ASSERT_EQ(std::bit_cast<uint32_t>(static_cast<float>(T::FromBits(self))),
                std::bit_cast<uint32_t>(value));
      ASSERT_EQ(T(value).bits(), self);
      ASSERT_EQ(T(std::nextafter(middle, 0.0f)).bits(), self);
      ASSERT_EQ(T(middle).bits(), self + self % 2);
      ASSERT_EQ(T(std::nextafter(middle, one * kInfinity)).bits(), self + 1);
    }
  }
}

TEST(Float16Test, ConvertsEveryFiniteValue) {
  CheckEveryValue<Float16>(10, 15);
}

TEST(BFloat16Test, ConvertsEveryFiniteValue) {
  CheckEveryValue<BFloat16>(7, 127);
}

TEST(Float16Test, KeepsInfinitiesAndOverflowsToThem) {
  EXPECT_EQ(Float16(65536.0f).bits(), 0x7C00);
  EXPECT_EQ(Float16(-1e30f).bits(), 0xFC00);
  EXPECT_EQ(static_cast<float>(Float16(kInfinity)), kInfinity);
  EXPECT_EQ(static_cast<float>(Float16(-kInfinity)), -kInfinity);
  EXPECT_EQ(static_cast<float>(BFloat16(kInfinity)), kInfinity);
  EXPECT_EQ(static_cast<float>(BFloat16(-kInfinity)), -kInfinity);
}

// Plain rounding would turn the first into infinity and the second into zero.
TEST(Float16Test, NaNsStayNaNs) {
  for (const uint32_t bits : {0x7F80'0001u, 0xFFFF'FFFFu, 0x7FC0'0000u}) {
    EXPECT_EQ(Float16(std::bit_cast<float>(bits)).bits(), 0x7E00);
    EXPECT_EQ(BFloat16(std::bit_cast<float>(bits)).bits(), 0x7FC0);
  }
  EXPECT_TRUE(std::isnan(static_cast<float>(Float16::FromBits(0xFC01))));
  EXPECT_TRUE(std::isnan(static_cast<float>(BFloat16::FromBits(0xFF81))));
}

}  // namespace
}  // namespace weft
