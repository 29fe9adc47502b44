// Element-wise reductions over many inputs at once, in host memory.
//
// The result of an element depends on its inputs and their order alone: not on
// its position, the count, alignment or the instruction set.
//  - Inputs are combined from first to last.
//  - Floats of 8 and 16 bits accumulate in float32 and are rounded once.
//  - NaN wins min and max, every NaN result has the same bits, and -0 < +0.
//  - Integer sums and products wrap. Integer averages truncate toward zero, and
//    up to 32 bits they accumulate in 64 and so never overflow.
//  - On bool, sum and max are OR, product and min are AND. Any byte other than
//    0 is true, and results are 0 or 1.

#ifndef WEFT_TENSOR_REDUCE_H_
#define WEFT_TENSOR_REDUCE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/tensor/dtype.h"

namespace weft {

// The values travel between ranks: add to the end, and never renumber.
enum class ReduceOp : uint8_t {
  kSum,
  kProduct,
  kMin,
  kMax,
  kAvg,
  kBitAnd,
  kBitOr,
  kBitXor,
};

inline constexpr std::array kAllReduceOps = {
    ReduceOp::kSum, ReduceOp::kProduct, ReduceOp::kMin,   ReduceOp::kMax,
    ReduceOp::kAvg, ReduceOp::kBitAnd,  ReduceOp::kBitOr, ReduceOp::kBitXor,
};

// "sum", "product", "min", "max", "avg", "bit_and", "bit_or", "bit_xor";
// "unknown" for a value outside the enum.
std::string_view Name(ReduceOp op);

// Takes those names in any letter case, and the usual other ones: "prod",
// "mean", "band", "xor".
absl::StatusOr<ReduceOp> ParseReduceOp(std::string_view text);

// Refuses what has no meaning: a bitwise operator on floating point, an average
// of bools, any reduction of float4_e2m1fn_x2, and values outside the enums.
absl::Status CheckReduction(DType dtype, ReduceOp op);

// The type in which a reduction accumulates: float32 for floats of 8 and 16
// bits, int64 for an average of integers up to 32 bits, and otherwise `dtype`.
constexpr DType AccumulatorType(DType dtype, ReduceOp op) {
  if (IsFloat8(dtype)) return DType::kFloat32;
  switch (dtype) {
    case DType::kFloat16:
    case DType::kBFloat16:
      return DType::kFloat32;
    case DType::kInt8:
    case DType::kUint8:
    case DType::kInt16:
    case DType::kUint16:
    case DType::kInt32:
    case DType::kUint32:
      return op == ReduceOp::kAvg ? DType::kInt64 : dtype;
    default:
      return dtype;
  }
}

// One step of a reduction. A whole one has `from == to`. To reduce in several
// steps with the precision of one, pass partial results in the accumulator
// type: `from`, `to` or both may be AccumulatorType() of the data's type.
struct Reduction {
  ReduceOp op = ReduceOp::kSum;
  DType from = DType::kFloat32;  // Of the inputs.
  DType to = DType::kFloat32;    // Of the output.
  // kAvg is a sum divided by this, which is at least 1. The steps before the
  // last give 1. Other operators ignore it.
  int64_t divisor = 1;
};

// Combines `count` elements of each input, of which there is at least one, into
// `out`. Pointers need no alignment. If `from == to`, `out` may be any one of
// the inputs; otherwise nothing overlaps. Does not allocate, and any number of
// threads may call it at once.
//
// Nothing is reported here: call CheckReduction() first. With T the data's type
// and A its accumulator, (from, to) is (T, T), (T, A), (A, A) or (A, T).
void Reduce(const Reduction& reduction, absl::Span<const void* const> inputs,
            void* out, size_t count);

}  // namespace weft

#endif  // WEFT_TENSOR_REDUCE_H_
