// One path for every float8 type and operator: a table widens a block of each
// input, the float32 kernels combine the blocks, and a table rounds the result.

#include "weft/tensor/reduce/reduce_float8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "weft/tensor/float8.h"

namespace weft {
namespace {

class Tables {
 public:
  explicit Tables(DType dtype) {
    for (size_t bits = 0; bits < widened_.size(); ++bits) {
      widened_[bits] = FromFloat8(dtype, static_cast<uint8_t>(bits));
    }
    for (uint32_t index = 0; index < rounded_.size(); ++index) {
      rounded_[index] = ToFloat8(dtype, std::bit_cast<float>(index << kLow));
    }
  }

  void Widen(const uint8_t* from, size_t count, float* to) const {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) to[i] = widened_[from[i]];
  }

  void Round(const float* from, size_t count, uint8_t* to) const {
    constexpr uint32_t kMask = (1u << kLow) - 1;
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      const auto bits = std::bit_cast<uint32_t>(from[i]);
      to[i] = rounded_[(bits | ((bits & kMask) + kMask)) >> kLow];
    }
  }

 private:
  // Rounding depends on a float's sign, its exponent, four bits of its fraction
  // and whether any later bit is set. So an index leaves out this many low
  // bits, and its own last one is set if any of them is.
  static constexpr int kLow = 18;

  std::array<float, 256> widened_;
  std::array<uint8_t, size_t{1} << (32 - kLow)> rounded_;
};

// Made on first use, so that a program pays only for the types it reduces.
template <DType kDType>
const Tables& TablesOf() {
  static const Tables tables(kDType);
  return tables;
}

const Tables& TablesOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3Fn:
      return TablesOf<DType::kFloat8E4M3Fn>();
    case DType::kFloat8E4M3Fnuz:
      return TablesOf<DType::kFloat8E4M3Fnuz>();
    case DType::kFloat8E5M2:
      return TablesOf<DType::kFloat8E5M2>();
    case DType::kFloat8E5M2Fnuz:
      return TablesOf<DType::kFloat8E5M2Fnuz>();
    case DType::kFloat8E5M3Fnu:
      return TablesOf<DType::kFloat8E5M3Fnu>();
    default:
      return TablesOf<DType::kFloat8E8M0Fnu>();
  }
}

}  // namespace

void ReduceFloat8(const Reduction& reduction,
                  absl::Span<const void* const> inputs, void* out,
                  size_t count) {
  constexpr DType kWide = DType::kFloat32;
  const auto [op, from, to, divisor] = reduction;
  const DType narrow = from == kWide ? to : from;
  if (!IsFloat8(narrow) || (to != narrow && to != kWide) ||
      op >= ReduceOp::kBitAnd) {
    return;
  }
  const Tables& tables = TablesOf(narrow);

  constexpr size_t kBlock = 1024;
  alignas(64) float result[kBlock];
  alignas(64) float next[kBlock];
  for (size_t at = 0; at < count; at += kBlock) {
    const size_t size = std::min(kBlock, count - at);
    const auto read = [&](const void* input, float* room) -> const void* {
      const uint8_t* const block =
          static_cast<const uint8_t*>(input) + at * SizeOf(reduction.from);
      if (reduction.from == kWide) return block;
      tables.Widen(block, size, room);
      return room;
    };
    const void* operands[] = {read(inputs[0], result), nullptr};
    for (size_t i = 1; i + 1 < inputs.size(); ++i) {
      operands[1] = read(inputs[i], next);
      Reduce({op, kWide, kWide}, operands, result, size);
      operands[0] = result;
    }

    // The last step divides, and with one input it still unifies the NaNs.
    const size_t last = std::min<size_t>(inputs.size(), 2);
    if (last == 2) operands[1] = read(inputs.back(), next);
    uint8_t* const block = static_cast<uint8_t*>(out) + at * SizeOf(to);
    Reduce({op, kWide, kWide, divisor}, {operands, last},
           to == kWide ? static_cast<void*>(block) : result, size);
    if (to != kWide) tables.Round(result, size, block);
  }
}

}  // namespace weft
