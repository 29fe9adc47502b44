// The reduction kernels. reduce.cc includes this file once for each instruction
// set, after reduce.h, so it has no include guard.
//
// There is one loop, Combine(). It holds a few vectors of accumulators in
// registers while it walks the inputs from first to last, so memory is read and
// written once however many inputs there are. It is instantiated for an
// operator and for the formats of the inputs and the output. To keep
// instantiations few, integer types that give the same bits share one, and
// uncommon cases take two passes over a block on the stack.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "absl/types/span.h"
#include "hwy/highway.h"
#include "weft/tensor/dtype.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Inputs = absl::Span<const void* const>;

// Operators.

struct Sum {
  template <class V>
  static HWY_INLINE V Apply(V a, V b) {
    return hn::Add(a, b);
  }
};

struct Product {
  template <class V>
  static HWY_INLINE V Apply(V a, V b) {
    return hn::Mul(a, b);
  }
};

// Processors' own minimum and maximum disagree about NaN and about zeros, so
// floats are compared by hand. Equal values differ at most in the sign of zero.
struct Min {
  template <class V>
  static HWY_INLINE V Apply(V a, V b) {
    if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
      return hn::IfThenElse(
          hn::Eq(a, b), hn::Or(a, b),
          hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b));
    } else {
      return hn::Min(a, b);
    }
  }
};

struct Max {
  template <class V>
  static HWY_INLINE V Apply(V a, V b) {
    if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
      return hn::IfThenElse(
          hn::Eq(a, b), hn::And(a, b),
          hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b));
    } else {
      return hn::Max(a, b);
    }
  }
};

struct BitAnd {
  template <class V>
  static HWY_INLINE V Apply(V a, V b) {
    return hn::And(a, b);
  }
};

struct BitOr {
  template <class V>
  static HWY_INLINE V Apply(V a, V b) {
    return hn::Or(a, b);
  }
};

struct BitXor {
  template <class V>
  static HWY_INLINE V Apply(V a, V b) {
    return hn::Xor(a, b);
  }
};

// Formats: how kSize bytes of memory become a Lane of an accumulator, and back.

// Memory is only ever addressed as bytes, so no misaligned pointer is formed.
template <class D>
HWY_INLINE hn::Vec<D> LoadBytes(D d, const uint8_t* from) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), from));
}

template <class V>
HWY_INLINE void StoreBytes(V v, uint8_t* to) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, to);
}

// Which payload and sign a NaN comes out with depends on the processor and on
// the order in which the compiler put the operands.
template <class V>
HWY_INLINE V UnifyNaNs(V v) {
  using Limits = std::numeric_limits<hn::TFromV<V>>;
  return hn::IfThenElse(hn::IsNaN(v),
                        hn::Set(hn::DFromV<V>(), Limits::quiet_NaN()), v);
}

template <typename T>
struct Plain {
  using Lane = T;
  static constexpr size_t kSize = sizeof(T);

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* from) {
    return LoadBytes(d, from);
  }
  template <class V>
  static HWY_INLINE void Store(V v, uint8_t* to) {
    if constexpr (std::is_floating_point_v<T>) v = UnifyNaNs(v);
    StoreBytes(v, to);
  }
};

// The terms of an integer average.
template <typename T>
struct Widened {
  using Lane = int64_t;
  static constexpr size_t kSize = sizeof(T);

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* from) {
    return hn::PromoteTo(d, LoadBytes(hn::Rebind<T, D>(), from));
  }
};

struct Bool : Plain<uint8_t> {
  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* from) {
    return hn::Min(LoadBytes(d, from), hn::Set(d, 1));
  }
};

struct F16 {
  using Lane = float;
  static constexpr size_t kSize = 2;

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* from) {
    const auto v =
        hn::PromoteTo(d, LoadBytes(hn::Rebind<hwy::float16_t, D>(), from));
#if HWY_TARGET == HWY_SSE2 || defined(HWY_DISABLE_F16C)
    // Highway's emulation takes the top exponent for an ordinary one, so
    // infinities and NaNs arrive as finite values of 2^16 and more.
    const auto special = hn::Ge(hn::Abs(v), hn::Set(d, 0x1p16f));
    return hn::Or(v, hn::IfThenElseZero(special, hn::Inf(d)));
#else
    return v;
#endif
  }
  template <class V>
  static HWY_INLINE void Store(V v, uint8_t* to) {
    const hn::Rebind<hwy::float16_t, hn::DFromV<V>> halves;
    StoreBytes(hn::DemoteTo(halves, UnifyNaNs(v)), to);
  }
};

// In integer arithmetic, for the instructions made for it flush subnormals.
struct BF16 {
  using Lane = float;
  static constexpr size_t kSize = 2;

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* from) {
    const auto bits = hn::PromoteTo(hn::RebindToUnsigned<D>(),
                                    LoadBytes(hn::Rebind<uint16_t, D>(), from));
    return hn::BitCast(d, hn::ShiftLeft<16>(bits));
  }
  template <class V>
  static HWY_INLINE void Store(V v, uint8_t* to) {
    const hn::RebindToSigned<hn::DFromV<V>> words;
    const auto bits = hn::BitCast(words, UnifyNaNs(v));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7FFF)));
    StoreBytes(hn::DemoteTo(hn::Rebind<int16_t, decltype(words)>(),
                            hn::ShiftRight<16>(rounded)),
               to);
  }
};

// The loop.

// Reduces sizeof...(kVector) consecutive vectors, which start at element `at`
// of each input. All loads precede the first store, so `out` may be an input.
template <class Op, class From, class To, size_t... kVector, class D>
HWY_INLINE void Step(D d, Inputs inputs, size_t at, uint8_t* out,
                     int64_t divisor) {
  using Lane = typename From::Lane;
  constexpr size_t kLanes = hn::MaxLanes(D());
  constexpr size_t kStride = kLanes * From::kSize;

  const void* const* input = inputs.data();
  const void* const* const end = input + inputs.size();
  const uint8_t* from = static_cast<const uint8_t*>(*input) + at * From::kSize;
  hn::Vec<D> v[] = {From::Load(d, from + kVector * kStride)...};
  while (++input != end) {
    from = static_cast<const uint8_t*>(*input) + at * From::kSize;
    ((v[kVector] =
          Op::Apply(v[kVector], From::Load(d, from + kVector * kStride))),
     ...);
  }
  if constexpr (std::is_same_v<Op, Sum> && std::is_floating_point_v<Lane>) {
    if (divisor != 1) {
      const auto by = hn::Set(d, static_cast<Lane>(divisor));
      ((v[kVector] = hn::Div(v[kVector], by)), ...);
    }
  }
  (To::Store(v[kVector], out + kVector * kLanes * To::kSize), ...);
}

// Reduces elements [begin, end) of the inputs into the start of `out`, and
// divides sums of floats by `divisor`. The tail runs the same code as the body
// on narrower vectors, so it gives the same bits and touches no byte beyond.
template <class Op, class From, class To = From>
HWY_NOINLINE void Combine(Inputs inputs, size_t begin, size_t end, uint8_t* out,
                          int64_t divisor) {
  using Lane = typename From::Lane;
  constexpr hn::ScalableTag<Lane> kWide;
  constexpr hn::Full128<Lane> kNarrow;
  constexpr hn::FixedTag<Lane, 1> kSingle;

  size_t at = begin;
  for (constexpr size_t kCount = 4 * hn::MaxLanes(kWide); end - at >= kCount;
       at += kCount, out += kCount * To::kSize) {
    Step<Op, From, To, 0, 1, 2, 3>(kWide, inputs, at, out, divisor);
  }
  for (constexpr size_t kCount = hn::MaxLanes(kNarrow); end - at >= kCount;
       at += kCount, out += kCount * To::kSize) {
    Step<Op, From, To, 0>(kNarrow, inputs, at, out, divisor);
  }
  for (; at < end; ++at, out += To::kSize) {
    Step<Op, From, To, 0>(kSingle, inputs, at, out, divisor);
  }
}

// The second pass of an integer average, over one input of sums. It is scalar
// because none of the targets has a vector integer division.
template <typename T>
void DivideSums(Inputs inputs, size_t begin, size_t end, uint8_t* out,
                int64_t divisor) {
  using Wide = std::conditional_t<std::is_same_v<T, uint64_t>, T, int64_t>;
  const auto* sums = static_cast<const Wide*>(inputs[0]);
  for (size_t at = begin; at < end; ++at, out += sizeof(T)) {
    const auto average = static_cast<T>(sums[at] / static_cast<Wide>(divisor));
    std::memcpy(out, &average, sizeof(T));
  }
}

// Choosing a kernel.

using Kernel = void (*)(Inputs inputs, size_t begin, size_t end, uint8_t* out,
                        int64_t divisor);

// From `dtype` to itself, or from a 16-bit float to float32.
template <class Op>
Kernel ArithmeticKernel(DType dtype) {
  constexpr bool kOrders = std::is_same_v<Op, Min> || std::is_same_v<Op, Max>;
  constexpr bool kAny = std::is_same_v<Op, Sum> || std::is_same_v<Op, Max>;
  switch (dtype) {
    case DType::kBool:
      return Combine<std::conditional_t<kAny, BitOr, BitAnd>, Bool>;
    // Sums and products wrap to the same bits with or without a sign.
    case DType::kInt8:
      return Combine<Op, Plain<std::conditional_t<kOrders, int8_t, uint8_t>>>;
    case DType::kInt32:
      return Combine<Op, Plain<std::conditional_t<kOrders, int32_t, uint32_t>>>;
    case DType::kInt64:
      return Combine<Op, Plain<std::conditional_t<kOrders, int64_t, uint64_t>>>;
    case DType::kUint8:
      return Combine<Op, Plain<uint8_t>>;
    case DType::kUint32:
      return Combine<Op, Plain<uint32_t>>;
    case DType::kUint64:
      return Combine<Op, Plain<uint64_t>>;
    case DType::kFloat16:
      return Combine<Op, F16, Plain<float>>;
    case DType::kBFloat16:
      return Combine<Op, BF16, Plain<float>>;
    case DType::kFloat32:
      return Combine<Op, Plain<float>>;
    case DType::kFloat64:
      return Combine<Op, Plain<double>>;
  }
  return nullptr;
}

// The sums of an integer average, in 64 bits.
Kernel WideSumKernel(DType dtype) {
  switch (dtype) {
    case DType::kInt8:
      return Combine<Sum, Widened<int8_t>, Plain<int64_t>>;
    case DType::kUint8:
      return Combine<Sum, Widened<uint8_t>, Plain<int64_t>>;
    case DType::kInt32:
      return Combine<Sum, Widened<int32_t>, Plain<int64_t>>;
    case DType::kUint32:
      return Combine<Sum, Widened<uint32_t>, Plain<int64_t>>;
    default:
      return Combine<Sum, Plain<uint64_t>>;
  }
}

Kernel DivisionKernel(DType to) {
  if (to == DType::kUint64) return DivideSums<uint64_t>;
  if (to == DType::kInt64) return DivideSums<int64_t>;
  return SizeOf(to) == 4 ? DivideSums<uint32_t> : DivideSums<uint8_t>;
}

// Sums float32 inputs into a 16-bit float. With one input, it only rounds.
Kernel RoundingKernel(DType to) {
  return to == DType::kFloat16 ? Combine<Sum, Plain<float>, F16>
                               : Combine<Sum, Plain<float>, BF16>;
}

// Runs `first` into a block of 64-bit or float32 accumulators that stays in the
// first-level cache, and `second` from there to the output.
HWY_NOINLINE void RunTwoPasses(Kernel first, Kernel second, Inputs inputs,
                               size_t count, DType to, uint8_t* out,
                               int64_t divisor) {
  constexpr size_t kBlock = 512;
  alignas(64) uint64_t block[kBlock];
  const void* const partial = block;
  for (size_t at = 0; at < count; at += kBlock) {
    const size_t size = std::min(kBlock, count - at);
    first(inputs, at, at + size, reinterpret_cast<uint8_t*>(block), 1);
    second(Inputs(&partial, 1), 0, size, out + at * SizeOf(to), divisor);
  }
}

template <class Op>
void RunArithmetic(const Reduction& reduction, Inputs inputs, uint8_t* out,
                   size_t count, int64_t divisor = 1) {
  const DType from = reduction.from;
  const DType to = reduction.to;
  if (to != DType::kFloat16 && to != DType::kBFloat16) {
    ArithmeticKernel<Op>(from)(inputs, 0, count, out, divisor);
  } else if (!std::is_same_v<Op, Sum>) {
    RunTwoPasses(ArithmeticKernel<Op>(from), RoundingKernel(to), inputs, count,
                 to, out, 1);
  } else if (from == DType::kFloat16) {
    Combine<Sum, F16>(inputs, 0, count, out, divisor);
  } else if (from == DType::kBFloat16) {
    Combine<Sum, BF16>(inputs, 0, count, out, divisor);
  } else {
    RoundingKernel(to)(inputs, 0, count, out, divisor);
  }
}

void RunAverage(const Reduction& reduction, Inputs inputs, uint8_t* out,
                size_t count) {
  if (IsFloating(reduction.from)) {
    RunArithmetic<Sum>(reduction, inputs, out, count, reduction.divisor);
  } else if (reduction.divisor == 1 && SizeOf(reduction.to) == 8) {
    WideSumKernel(reduction.from)(inputs, 0, count, out, 1);
  } else {
    RunTwoPasses(WideSumKernel(reduction.from), DivisionKernel(reduction.to),
                 inputs, count, reduction.to, out, reduction.divisor);
  }
}

// To a bitwise operator, integers of any width are so many bytes.
template <class Op>
void RunBitwise(DType dtype, Inputs inputs, uint8_t* out, size_t count) {
  const Kernel kernel =
      dtype == DType::kBool ? Combine<Op, Bool> : Combine<Op, Plain<uint8_t>>;
  kernel(inputs, 0, count * SizeOf(dtype), out, 1);
}

void RunReduction(const Reduction& reduction, Inputs inputs, void* output,
                  size_t count) {
  auto* const out = static_cast<uint8_t*>(output);
  switch (reduction.op) {
    case ReduceOp::kSum:
      return RunArithmetic<Sum>(reduction, inputs, out, count);
    case ReduceOp::kProduct:
      return RunArithmetic<Product>(reduction, inputs, out, count);
    case ReduceOp::kMin:
      return RunArithmetic<Min>(reduction, inputs, out, count);
    case ReduceOp::kMax:
      return RunArithmetic<Max>(reduction, inputs, out, count);
    case ReduceOp::kAvg:
      return RunAverage(reduction, inputs, out, count);
    case ReduceOp::kBitAnd:
      return RunBitwise<BitAnd>(reduction.from, inputs, out, count);
    case ReduceOp::kBitOr:
      return RunBitwise<BitOr>(reduction.from, inputs, out, count);
    case ReduceOp::kBitXor:
      return RunBitwise<BitXor>(reduction.from, inputs, out, count);
  }
}

}  // namespace
}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
