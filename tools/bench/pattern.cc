#include "weft/tools/bench/pattern.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <vector>

#include "weft/tensor/float8.h"

namespace weft::bench {
namespace {

static_assert(std::endian::native == std::endian::little);

// Data repeats after this many elements, so that large tensors fill at the
// speed of a copy. It is prime, so no likely misplacement is a multiple of it.
constexpr int64_t kPeriod = 8191;

// SplitMix64's finaliser.
uint64_t Mix(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xBF58'476D'1CE4'E5B9;
  x = (x ^ (x >> 27)) * 0x94D0'49BB'1331'11EB;
  return x ^ (x >> 31);
}

bool IsSigned(DType dtype) {
  return dtype == DType::kInt8 || dtype == DType::kInt16 ||
         dtype == DType::kInt32 || dtype == DType::kInt64;
}

// Floats of one byte that are only moved take any bits, as uint8 does.
bool HoldsWholeNumbers(DType dtype, std::optional<ReduceOp> op) {
  return IsFloating(dtype) && (op.has_value() || SizeOf(dtype) > 1);
}

// The type holds every whole number up to this.
int64_t LargestExact(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E5M2:
    case DType::kFloat8E5M2Fnuz:
      return 1 << 3;
    case DType::kFloat8E4M3Fn:
    case DType::kFloat8E4M3Fnuz:
    case DType::kFloat8E5M3Fnu:
      return 1 << 4;
    case DType::kBFloat16:
      return 1 << 8;
    case DType::kFloat16:
      return 1 << 11;
    case DType::kFloat32:
      return 1 << 24;
    default:
      return int64_t{1} << 53;
  }
}

int64_t Within(int64_t limit, uint64_t hash) {
  return static_cast<int64_t>(hash % (2 * limit + 1)) - limit;
}

// The bits of value / divisor. The narrower types divide in float32, as Weft
// promises.
uint64_t FloatingBits(DType dtype, int64_t value, int divisor) {
  if (dtype == DType::kFloat64) {
    return std::bit_cast<uint64_t>(static_cast<double>(value) / divisor);
  }
  const float single = static_cast<float>(value) / static_cast<float>(divisor);
  if (IsFloat8(dtype)) return ToFloat8(dtype, single);
  if (dtype == DType::kFloat16) return Float16(single).bits();
  if (dtype == DType::kBFloat16) return BFloat16(single).bits();
  return std::bit_cast<uint32_t>(single);
}

}  // namespace

Pattern::Pattern(DType dtype, std::optional<ReduceOp> op, int sources,
                 uint64_t seed)
    : dtype_(dtype), op_(op), sources_(sources), seed_(Mix(seed + 1)) {}

int64_t Pattern::Input(int source, int64_t index) const {
  const uint64_t hash = Mix(seed_ + (static_cast<uint64_t>(source) << 32) +
                            static_cast<uint64_t>(index));
  // Where many sources would make a result round or saturate, they take turns:
  // a few count at each index, and the rest give the operator's identity.
  const int64_t turn = (source + index) % sources_;

  const bool sums = op_ == ReduceOp::kSum || op_ == ReduceOp::kAvg;
  if (dtype_ == DType::kFloat8E8M0Fnu && op_.has_value()) {
    if (sums) return turn == 0 ? int64_t{1} << (44 + hash % 16) : 1;
    if (op_ == ReduceOp::kProduct && turn >= 4) return 1;
    return int64_t{1} << hash % 16;
  }
  if (HoldsWholeNumbers(dtype_, op_)) {
    const int64_t limit = LargestExact(dtype_);
    const auto held = [&](int64_t value) {
      return dtype_ == DType::kFloat8E5M3Fnu ? std::abs(value) : value;
    };
    if (sums) {
      const auto terms = std::min<int64_t>({sources_, 16, limit / 2});
      return turn < terms ? held(Within(limit / terms, hash)) : 0;
    }
    if (op_ != ReduceOp::kProduct) return held(Within(limit, hash));
    const uint64_t largest = IsFloat8(dtype_) ? 2 : 4;
    const auto magnitude =
        static_cast<int64_t>(turn < 4 ? 1 + hash % largest : 1);
    return held((hash >> 63) != 0 ? -magnitude : magnitude);
  }

  const bool is_bool = dtype_ == DType::kBool;
  const bool ands =
      op_ == ReduceOp::kBitAnd ||
      (is_bool && (op_ == ReduceOp::kProduct || op_ == ReduceOp::kMin));
  const bool ors =
      op_ == ReduceOp::kBitOr ||
      (is_bool && (op_ == ReduceOp::kSum || op_ == ReduceOp::kMax));
  uint64_t bits = hash;
  if (turn >= 2 && (ands || ors)) bits = ands ? ~uint64_t{0} : 0;

  // Averages leave 64 bits the room to add up.
  int width = is_bool ? 1 : 8 * static_cast<int>(SizeOf(dtype_));
  if (op_ == ReduceOp::kAvg) width = std::min(width, 44);
  const int64_t value = IsSigned(dtype_)
                            ? static_cast<int64_t>(bits) >> (64 - width)
                            : static_cast<int64_t>(bits >> (64 - width));
  // Odd factors never multiply to zero.
  return op_ == ReduceOp::kProduct && !is_bool ? value | 1 : value;
}

int64_t Pattern::Combine(int64_t a, int64_t b) const {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool less = dtype_ == DType::kUint64 ? x < y : a < b;
  switch (*op_) {
    case ReduceOp::kSum:
    case ReduceOp::kAvg:
      return dtype_ == DType::kBool ? a | b : static_cast<int64_t>(x + y);
    case ReduceOp::kProduct:
      return static_cast<int64_t>(x * y);
    case ReduceOp::kMin:
      return less ? a : b;
    case ReduceOp::kMax:
      return less ? b : a;
    case ReduceOp::kBitAnd:
      return a & b;
    case ReduceOp::kBitOr:
      return a | b;
    case ReduceOp::kBitXor:
      break;
  }
  return a ^ b;
}

uint64_t Pattern::Element(int source, int64_t index) const {
  int64_t value = Input(source == kReduced ? 0 : source, index);
  int divisor = 1;
  if (source == kReduced) {
    for (int other = 1; other < sources_; ++other) {
      value = Combine(value, Input(other, index));
    }
    if (op_ == ReduceOp::kAvg) divisor = sources_;
  }
  return HoldsWholeNumbers(dtype_, op_)
             ? FloatingBits(dtype_, value, divisor)
             : static_cast<uint64_t>(value / divisor);
}

void Pattern::Write(int source, int64_t first, int64_t count, uint64_t flipped,
                    std::byte* out) const {
  const size_t size = SizeOf(dtype_);
  for (int64_t i = 0; i < std::min(count, kPeriod); ++i) {
    const uint64_t bits = Element(source, (first + i) % kPeriod) ^ flipped;
    std::memcpy(out + i * size, &bits, size);
  }
  for (int64_t i = kPeriod; i < count; i += kPeriod) {
    std::memcpy(out + i * size, out, std::min(kPeriod, count - i) * size);
  }
}

void Pattern::Fill(int source, int64_t first, int64_t count,
                   std::byte* out) const {
  Write(source, first, count, 0, out);
}

void Pattern::Poison(int source, int64_t first, int64_t count,
                     std::byte* out) const {
  Write(source, first, count, ~uint64_t{0}, out);
}

int64_t Pattern::CountWrong(int source, int64_t first, int64_t count,
                            const std::byte* data) const {
  const size_t size = SizeOf(dtype_);
  std::vector<std::byte> period(std::min(count, kPeriod) * size);
  Fill(source, first, std::min(count, kPeriod), period.data());
  int64_t wrong = 0;
  for (int64_t i = 0; i < count; i += kPeriod) {
    const std::byte* const got = data + i * size;
    const size_t bytes = std::min(kPeriod, count - i) * size;
    if (std::memcmp(got, period.data(), bytes) == 0) continue;
    for (size_t at = 0; at < bytes; at += size) {
      wrong += std::memcmp(got + at, &period[at], size) != 0 ? 1 : 0;
    }
  }
  return wrong;
}

}  // namespace weft::bench
