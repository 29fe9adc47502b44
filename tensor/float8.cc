#include "weft/tensor/float8.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace weft {
namespace {

constexpr uint8_t kSign = 0x80;

// A float's fields.
constexpr int kFractionBits = 23;
constexpr int kBias = 127;
constexpr uint32_t kOne = 1u << kFractionBits;
constexpr uint32_t kInfinity = 0xFF * kOne;

// Codes leave out the sign bit, if there is one, unless they are kSign.
struct Format {
  int fraction_bits;
  int bias;
  uint8_t greatest;  // The code of the greatest finite value.
  uint8_t overflow;  // What anything greater becomes.
  uint8_t nan;       // If it is kSign, there is no -0.
  bool has_sign = true;
};

constexpr Format FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3Fn:
      return {3, 7, 0x7E, 0x7E, 0x7F};
    case DType::kFloat8E4M3Fnuz:
      return {3, 8, 0x7F, kSign, kSign};
    case DType::kFloat8E5M2:
      return {2, 15, 0x7B, 0x7C, 0x7F};
    case DType::kFloat8E5M3Fnu:
      return {3, 15, 0xFE, 0xFE, 0xFF, /*has_sign=*/false};
    default:
      return {2, 16, 0x7F, kSign, kSign};
  }
}

// The code nearest to a float without its sign, were there no greatest one. In
// integers, so that the thread's rounding mode does not matter.
uint32_t Round(const Format& format, uint32_t magnitude) {
  const int exponent =
      static_cast<int>(magnitude >> kFractionBits) - kBias + format.bias;
  // Subnormals have the least normal exponent, and fewer significant bits.
  const int normal = std::max(exponent, 1);
  const int dropped = kFractionBits - format.fraction_bits + normal - exponent;
  if (dropped > kFractionBits + 1) return 0;
  const uint32_t significand = magnitude % kOne + kOne;
  const uint32_t odd = (significand >> dropped) & 1;
  const uint32_t kept =
      (significand + (1u << (dropped - 1)) - 1 + odd) >> dropped;
  // The leading 1, and a carry out of the fraction, add to the exponent.
  return (static_cast<uint32_t>(normal - 1) << format.fraction_bits) + kept;
}

// float8_e8m0fnu is a float's exponent field alone.
uint8_t RoundToExponent(uint32_t magnitude) {
  if (magnitude >= kInfinity) return 0xFF;
  // Code 0 is 2^-127, which as a float is subnormal.
  if (magnitude < kOne / 4 * 3) return 0;
  return static_cast<uint8_t>((magnitude + kOne / 2) >> kFractionBits);
}

}  // namespace

float FromFloat8(DType dtype, uint8_t bits) {
  constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
  if (dtype == DType::kFloat8E8M0Fnu) {
    if (bits == 0xFF) return kNaN;
    return std::bit_cast<float>(bits == 0 ? kOne / 2 : bits * kOne);
  }
  const Format format = FormatOf(dtype);
  if (bits == format.nan) return kNaN;
  const int code = format.has_sign ? bits % kSign : bits;
  const float sign = code != bits ? -1.0f : 1.0f;
  if (code > format.greatest) {
    return code == format.overflow
               ? sign * std::numeric_limits<float>::infinity()
               : kNaN;
  }
  const int normal = std::max(code >> format.fraction_bits, 1);
  const int significand = code - ((normal - 1) << format.fraction_bits);
  return sign * std::ldexp(static_cast<float>(significand),
                           normal - format.bias - format.fraction_bits);
}

uint8_t ToFloat8(DType dtype, float value) {
  const uint32_t magnitude = std::bit_cast<uint32_t>(value) & 0x7FFF'FFFF;
  if (dtype == DType::kFloat8E8M0Fnu) return RoundToExponent(magnitude);
  const Format format = FormatOf(dtype);
  uint32_t code = Round(format, magnitude);
  if (code == 0 && format.nan == kSign) return 0;
  if (code > format.greatest) {
    code = magnitude > kInfinity ? format.nan : format.overflow;
  }
  return static_cast<uint8_t>(
      format.has_sign && std::signbit(value) ? code | kSign : code);
}

}  // namespace weft
