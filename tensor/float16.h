// The two 16-bit floating-point element types. They only store: convert to
// float to compute.
//
//   std::vector<weft::BFloat16> gradient = {weft::BFloat16(0.1f)};
//   float value = static_cast<float>(gradient[0]);  // 0.10009765625
//
// Conversion to float is exact. Conversion from float rounds to nearest, ties
// to even, overflows to infinity, and turns every NaN into the same quiet one.

#ifndef WEFT_TENSOR_FLOAT16_H_
#define WEFT_TENSOR_FLOAT16_H_

#include <cstdint>

namespace weft {

// The public headers compile as C++17, which has no std::bit_cast.

// IEEE 754 binary16: 5 bits of exponent and 10 of fraction.
class Float16 {
 public:
  Float16() = default;

  constexpr explicit Float16(float value) : bits_() {
    const auto bits = __builtin_bit_cast(uint32_t, value);
    const uint32_t magnitude = bits & 0x7FFF'FFFF;
    uint32_t result = (bits >> 16) & 0x8000;
    if (magnitude > 0x7F80'0000) {
      result = 0x7E00;
    } else if (magnitude >= 0x4780'0000) {  // 2^16
      result |= 0x7C00;
    } else if (magnitude >= 0x3880'0000) {  // 2^-14, the least normal value
      // A carry out of the fraction lands in the exponent, as it should.
      result |= (magnitude - kBiasGap + 0xFFF + ((magnitude >> 13) & 1)) >> 13;
    } else {
      // Floats above 0.5 are 2^-24 apart, as subnormals are, so the sum rounds.
      result |= __builtin_bit_cast(
                    uint32_t, __builtin_bit_cast(float, magnitude) + 0.5f) -
                __builtin_bit_cast(uint32_t, 0.5f);
    }
    bits_ = static_cast<uint16_t>(result);
  }

  constexpr explicit operator float() const {
    const uint32_t sign = (bits_ & 0x8000u) << 16;
    const uint32_t magnitude = bits_ & 0x7FFFu;
    if (magnitude >= 0x7C00) {
      return __builtin_bit_cast(float, sign | 0x7F80'0000 | (magnitude << 13));
    }
    if (magnitude >= 0x0400) {
      return __builtin_bit_cast(float, sign | ((magnitude << 13) + kBiasGap));
    }
    const float subnormal = static_cast<float>(magnitude) * 0x1p-24f;
    return sign != 0 ? -subnormal : subnormal;
  }

  static constexpr Float16 FromBits(uint16_t bits) {
    Float16 result{};
    result.bits_ = bits;
    return result;
  }
  constexpr uint16_t bits() const { return bits_; }

 private:
  // Between the two types' exponent biases, in a float's exponent field.
  static constexpr uint32_t kBiasGap = (127 - 15) << 23;

  uint16_t bits_;
};

// The upper half of a float: 8 bits of exponent and 7 of fraction.
class BFloat16 {
 public:
  BFloat16() = default;

  constexpr explicit BFloat16(float value) : bits_() {
    const auto bits = __builtin_bit_cast(uint32_t, value);
    const bool is_nan = (bits & 0x7FFF'FFFF) > 0x7F80'0000;
    bits_ = static_cast<uint16_t>(
        is_nan ? 0x7FC0 : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16);
  }

  constexpr explicit operator float() const {
    return __builtin_bit_cast(float, uint32_t{bits_} << 16);
  }

  static constexpr BFloat16 FromBits(uint16_t bits) {
    BFloat16 result{};
    result.bits_ = bits;
    return result;
  }
  constexpr uint16_t bits() const { return bits_; }

 private:
  uint16_t bits_;
};

}  // namespace weft

#endif  // WEFT_TENSOR_FLOAT16_H_
