#include "weft/tensor/reduce/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <limits>
#include <random>

#include "weft/tensor/reduce/reference_float8.h"

namespace weft::testing {
namespace {

using Bytes = std::vector<std::byte>;

struct Layout {
  size_t size = 0;
  bool is_signed = false;
  int exponent_bits = 0;  // None for integers.

  int bits() const { return static_cast<int>(size) * 8; }
  int fraction_bits() const { return bits() - 1 - exponent_bits; }
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  uint64_t sign() const { return uint64_t{1} << (bits() - 1); }
  // The lowest bit of the exponent, and so the least normal value.
  uint64_t unit() const { return uint64_t{1} << fraction_bits(); }
  uint64_t infinity() const { return sign() - unit(); }
};

Layout LayoutOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
    // These are bytes to a Layout: see reference_float8.h.
    case DType::kFloat8E4M3Fn:
    case DType::kFloat8E4M3Fnuz:
    case DType::kFloat8E5M2:
    case DType::kFloat8E5M2Fnuz:
    case DType::kFloat8E5M3Fnu:
    case DType::kFloat8E8M0Fnu:
    case DType::kFloat4E2M1FnX2:
      return {1, false};
    case DType::kInt8:
      return {1, true};
    case DType::kInt16:
      return {2, true};
    case DType::kUint16:
      return {2, false};
    case DType::kInt32:
      return {4, true};
    case DType::kUint32:
      return {4, false};
    case DType::kInt64:
      return {8, true};
    case DType::kUint64:
      return {8, false};
    case DType::kFloat16:
      return {2, true, 5};
    case DType::kBFloat16:
      return {2, true, 8};
    case DType::kFloat32:
      return {4, true, 8};
    case DType::kFloat64:
      return {8, true, 11};
  }
  return {};
}

// An element's bits. Every supported processor is little-endian.
uint64_t Read(const Bytes& bytes, const Layout& layout, size_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, &bytes[index * layout.size], layout.size);
  return bits;
}

void Write(Bytes& bytes, const Layout& layout, size_t index, uint64_t bits) {
  std::memcpy(&bytes[index * layout.size], &bits, layout.size);
}

// Decode() and Encode() follow IEEE 754's definition of a binary format, where
// the library shifts bits or has the processor convert.
double Decode(uint64_t bits, const Layout& layout) {
  const uint64_t magnitude = bits % layout.sign();
  const auto exponent = static_cast<int>(magnitude >> layout.fraction_bits());
  const uint64_t significand =
      magnitude % layout.unit() + (exponent > 0 ? layout.unit() : 0);
  if (magnitude > layout.infinity()) return std::nan("");
  const double value = magnitude == layout.infinity()
                           ? std::numeric_limits<double>::infinity()
                           : std::ldexp(static_cast<double>(significand),
                                        std::max(exponent, 1) - layout.bias() -
                                            layout.fraction_bits());
  return bits >= layout.sign() ? -value : value;
}

uint64_t Encode(double value, const Layout& layout) {
  if (std::isnan(value)) return layout.infinity() + layout.unit() / 2;
  const uint64_t sign = std::signbit(value) ? layout.sign() : 0;
  if (std::isinf(value)) return sign + layout.infinity();
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - layout.bias());
  const auto significand = static_cast<uint64_t>(std::nearbyint(
      std::ldexp(std::fabs(value), layout.fraction_bits() - exponent)));
  // A normal significand's leading 1 adds the last unit to the exponent.
  const uint64_t magnitude =
      static_cast<uint64_t>(exponent + layout.bias() - 1) * layout.unit() +
      significand;
  return sign + std::min(magnitude, layout.infinity());
}

template <typename Float>
Float CombineFloats(ReduceOp op, Float a, Float b) {
  if (op == ReduceOp::kSum || op == ReduceOp::kAvg) return a + b;
  if (op == ReduceOp::kProduct) return a * b;
  if (std::isnan(a) || std::isnan(b)) return a + b;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == (op == ReduceOp::kMin) ? a : b;
}

template <typename Float>
uint64_t ReduceFloats(const Reduction& reduction,
                      const std::vector<uint64_t>& elements) {
  const auto value = [&](uint64_t bits) {
    return static_cast<Float>(
        IsFloat8(reduction.from)
            ? ReferenceFromFloat8(reduction.from, static_cast<uint8_t>(bits))
            : Decode(bits, LayoutOf(reduction.from)));
  };
  Float result = value(elements[0]);
  for (size_t i = 1; i < elements.size(); ++i) {
    result = CombineFloats(reduction.op, result, value(elements[i]));
  }
  if (reduction.op == ReduceOp::kAvg) {
    result /= static_cast<Float>(reduction.divisor);
  }
  if (!IsFloat8(reduction.to)) return Encode(result, LayoutOf(reduction.to));
  // A NaN result has no sign.
  return ReferenceToFloat8(reduction.to,
                           std::isnan(result) ? std::nan("") : result);
}

template <typename Integer>
Integer CombineIntegers(ReduceOp op, Integer a, Integer b) {
  const auto a_bits = static_cast<uint64_t>(a);
  const auto b_bits = static_cast<uint64_t>(b);
  switch (op) {
    case ReduceOp::kSum:
    case ReduceOp::kAvg:
      return static_cast<Integer>(a_bits + b_bits);
    case ReduceOp::kProduct:
      return static_cast<Integer>(a_bits * b_bits);
    case ReduceOp::kMin:
      return std::min(a, b);
    case ReduceOp::kMax:
      return std::max(a, b);
    case ReduceOp::kBitAnd:
      return a & b;
    case ReduceOp::kBitOr:
      return a | b;
    case ReduceOp::kBitXor:
      return a ^ b;
  }
  return 0;
}

// In 64 bits, of which Write() keeps the low ones: that is wrapping.
template <typename Integer>
uint64_t ReduceIntegers(const Reduction& reduction,
                        const std::vector<uint64_t>& elements) {
  const Layout from = LayoutOf(reduction.from);
  const uint64_t sign = from.is_signed ? from.sign() : 0;
  const auto extend = [sign](uint64_t bits) {
    return static_cast<Integer>((bits ^ sign) - sign);
  };
  Integer result = extend(elements[0]);
  for (size_t i = 1; i < elements.size(); ++i) {
    result = CombineIntegers(reduction.op, result, extend(elements[i]));
  }
  if (reduction.op == ReduceOp::kAvg) {
    result /= static_cast<Integer>(reduction.divisor);
  }
  return static_cast<uint64_t>(result);
}

bool ReduceBools(ReduceOp op, const std::vector<uint64_t>& elements) {
  const auto falses = std::ranges::count(elements, uint64_t{0});
  const auto trues = std::ssize(elements) - falses;
  if (op == ReduceOp::kBitXor) return trues % 2 == 1;
  const bool any =
      op == ReduceOp::kSum || op == ReduceOp::kMax || op == ReduceOp::kBitOr;
  return any ? trues > 0 : falses == 0;
}

uint64_t ReduceElement(const Reduction& reduction,
                       const std::vector<uint64_t>& elements) {
  if (IsFloat8(reduction.from)) return ReduceFloats<float>(reduction, elements);
  switch (reduction.from) {
    case DType::kBool:
      return ReduceBools(reduction.op, elements) ? 1 : 0;
    case DType::kFloat16:
    case DType::kBFloat16:
    case DType::kFloat32:
      return ReduceFloats<float>(reduction, elements);
    case DType::kFloat64:
      return ReduceFloats<double>(reduction, elements);
    case DType::kUint64:
      return ReduceIntegers<uint64_t>(reduction, elements);
    default:
      return ReduceIntegers<int64_t>(reduction, elements);
  }
}

// `choice` picks the kind of value, and `noise` fills its free bits.
uint64_t RandomFloat(const Layout& layout, bool special, uint64_t choice,
                     uint64_t noise) {
  const uint64_t sign = noise & layout.sign();
  const uint64_t fraction = noise % layout.unit();
  if (!special) {
    // From 2^-8 to 2^8, which even float16 holds.
    const uint64_t exponent =
        static_cast<uint64_t>(layout.bias()) - 8 + choice % 16;
    return sign + exponent * layout.unit() + fraction;
  }
  const uint64_t magnitudes[] = {
      0,
      1,
      fraction,
      layout.unit(),
      layout.infinity() - layout.unit() + fraction,
      layout.infinity() - 1,
      layout.infinity(),
      layout.infinity() + std::max<uint64_t>(fraction, 1),
  };
  return sign + magnitudes[choice % std::size(magnitudes)];
}

}  // namespace

Bytes ReferenceReduce(const Reduction& reduction,
                      const std::vector<Bytes>& inputs) {
  const Layout from = LayoutOf(reduction.from);
  const Layout to = LayoutOf(reduction.to);
  const size_t count = inputs.front().size() / from.size;
  Bytes output(count * to.size);
  std::vector<uint64_t> elements(inputs.size());
  for (size_t index = 0; index < count; ++index) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      elements[i] = Read(inputs[i], from, index);
    }
    Write(output, to, index, ReduceElement(reduction, elements));
  }
  return output;
}

Bytes RandomElements(DType dtype, size_t count, uint64_t seed) {
  const Layout layout = LayoutOf(dtype);
  const uint64_t extremes[] = {0, 1, layout.sign() - 1, layout.sign(),
                               ~uint64_t{0}};
  std::mt19937_64 random(seed);
  Bytes bytes(count * layout.size);
  for (size_t index = 0; index < count; ++index) {
    const uint64_t dice = random();
    const bool special = dice % 32 == 0;
    const uint64_t choice = dice / 32;
    uint64_t bits = random();
    if (layout.exponent_bits > 0) {
      bits = RandomFloat(layout, special, choice, bits);
    } else if (IsFloat8(dtype) && !special) {
      // From 2^-3 to 2^5, so that few sums overflow.
      const double magnitude = std::ldexp(static_cast<double>(16 + bits % 16),
                                          static_cast<int>(choice % 8) - 7);
      bits = ReferenceToFloat8(dtype, bits >> 63 != 0 ? -magnitude : magnitude);
    } else if (IsFloat8(dtype)) {
      // Each type keeps its zeros, subnormals, extremes and NaNs among these.
      bits = (bits & 0x80) + (0x7B + choice % 8) % 0x80;
    } else if (dtype == DType::kBool) {
      if (!special) bits %= 2;
    } else if (special) {
      bits = extremes[choice % std::size(extremes)];
    }
    Write(bytes, layout, index, bits);
  }
  return bytes;
}

}  // namespace weft::testing
