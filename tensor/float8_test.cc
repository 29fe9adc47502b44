#include "weft/tensor/float8.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "gtest/gtest.h"
#include "weft/tensor/reduce/reference_float8.h"

namespace weft {
namespace {

using ::weft::testing::ReferenceFromFloat8;
using ::weft::testing::ReferenceToFloat8;

constexpr std::array kTypes = {DType::kFloat8E4M3Fn,  DType::kFloat8E4M3Fnuz,
                               DType::kFloat8E5M2,    DType::kFloat8E5M2Fnuz,
                               DType::kFloat8E8M0Fnu, DType::kFloat8E5M3Fnu};

TEST(Float8Test, WidensEveryValueAndRoundsItBack) {
  for (const DType dtype : kTypes) {
    for (int code = 0; code < 256; ++code) {
      SCOPED_TRACE(::testing::Message() << Name(dtype) << " " << code);
      const auto bits = static_cast<uint8_t>(code);
      const float value = FromFloat8(dtype, bits);
      const double expected = ReferenceFromFloat8(dtype, bits);
      EXPECT_EQ(std::isnan(value), std::isnan(expected));
      if (std::isnan(expected)) continue;
      EXPECT_EQ(std::bit_cast<uint64_t>(double{value}),
                std::bit_cast<uint64_t>(expected));
      EXPECT_EQ(ToFloat8(dtype, value), bits);
    }
  }
}

// Every value and every tie has its low 16 bits clear, so these are all the
// places where a result changes, and the floats on both sides of each.
TEST(Float8Test, RoundsAtEveryBoundary) {
  for (const DType dtype : kTypes) {
    for (uint32_t high = 0; high < 1 << 16; ++high) {
      for (const uint32_t low : {0x0000, 0x0001, 0x8000, 0xFFFF}) {
        const auto value = std::bit_cast<float>(high << 16 | low);
        ASSERT_EQ(ToFloat8(dtype, value), ReferenceToFloat8(dtype, value))
            << Name(dtype) << " of " << std::hexfloat << value;
      }
    }
  }
}

// The reference could share a misreading with the library. These cannot.
TEST(Float8Test, GivesTheBitsThatPyTorchDoes) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  const struct {
    float value;
    std::array<uint8_t, kTypes.size()> bits;
  } cases[] = {
      {0.0f, {0x00, 0x00, 0x00, 0x00, 0x00, 0x00}},
      {-0.0f, {0x80, 0x00, 0x80, 0x00, 0x00, 0x00}},
      {1.0f, {0x38, 0x40, 0x3C, 0x40, 0x7F, 0x78}},
      {-1.5f, {0xBC, 0xC4, 0xBE, 0xC2, 0x80, 0x7C}},
      {3.0f, {0x44, 0x4C, 0x42, 0x46, 0x81, 0x84}},
      {1.0625f, {0x38, 0x40, 0x3C, 0x40, 0x7F, 0x78}},
      {1.1875f, {0x3A, 0x42, 0x3D, 0x41, 0x7F, 0x7A}},
      {0x1p-10f, {0x00, 0x01, 0x14, 0x18, 0x75, 0x28}},
      {0x1.1p-127f, {0x00, 0x00, 0x00, 0x00, 0x00, 0x00}},
      {248.0f, {0x78, 0x80, 0x5C, 0x60, 0x87, 0xB8}},
      {470.0f, {0x7E, 0x80, 0x5F, 0x63, 0x88, 0xBF}},
      {61440.0f, {0x7E, 0x80, 0x7C, 0x80, 0x8F, 0xF7}},
      {0x1.8p127f, {0x7E, 0x80, 0x7C, 0x80, 0xFF, 0xFE}},
      {-kInfinity, {0xFE, 0x80, 0xFC, 0x80, 0xFF, 0xFE}},
      {kNaN, {0x7F, 0x80, 0x7F, 0x80, 0xFF, 0xFF}},
      {-kNaN, {0xFF, 0x80, 0xFF, 0x80, 0xFF, 0xFF}},
  };
  for (const auto& [value, bits] : cases) {
    for (size_t i = 0; i < kTypes.size(); ++i) {
      EXPECT_EQ(ToFloat8(kTypes[i], value), bits[i])
          << Name(kTypes[i]) << " of " << value;
    }
  }
}

}  // namespace
}  // namespace weft
