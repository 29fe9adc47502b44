// The reduction kernels. reduce.cc includes this file once for each instruction
// set, after reduce.h, so it has no include guard.
//
// There is one loop, Sweep(). It holds a few vectors of accumulators in
// registers while it walks the inputs from first to last, so memory is read and
// written once however many inputs there are. It is instantiated for an
// operator and for the formats of the inputs and the output. To keep
// instantiations few, integer types that give the same bits share one, and
// uncommon cases take two passes over a block on the stack.

#include <algorithm>
#include <array>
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
namespace {  // NOLINT(google-build-namespaces): only reduce.cc includes this.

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

  // Without an instruction for it, Highway reads infinities and NaNs as finite
  // values of 2^16 and more, and writes NaNs as 0x7FFF.
#if HWY_TARGET == HWY_SSE2 || defined(HWY_DISABLE_F16C)
  static constexpr bool kEmulated = true;
#else
  static constexpr bool kEmulated = false;
#endif

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* from) {
    auto v = hn::PromoteTo(d, LoadBytes(hn::Rebind<hwy::float16_t, D>(), from));
    if constexpr (kEmulated) {
      const auto special = hn::Ge(hn::Abs(v), hn::Set(d, 0x1p16f));
      v = hn::Or(v, hn::IfThenElseZero(special, hn::Inf(d)));
    }
    return v;
  }
  template <class V>
  static HWY_INLINE void Store(V v, uint8_t* to) {
    const hn::Rebind<hwy::float16_t, hn::DFromV<V>> halves;
    const hn::RebindToSigned<decltype(halves)> words;
    auto bits = hn::BitCast(words, hn::DemoteTo(halves, v));
    if constexpr (kEmulated) bits = hn::Min(bits, hn::Set(words, 0x7E00));
    StoreBytes(bits, to);
  }
};

// In integer arithmetic, for the instructions made for it flush subnormals.
struct BF16 {
  using Lane = float;
  static constexpr size_t kSize = 2;

  // Leaves each result in the upper half of its lane.
  template <class V>
  static HWY_INLINE auto Round(V v) {
    const hn::RebindToSigned<hn::DFromV<V>> words;
    const auto bits = hn::BitCast(words, v);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    return hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7FFF)));
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* from) {
    const auto bits = hn::PromoteTo(hn::RebindToUnsigned<D>(),
                                    LoadBytes(hn::Rebind<uint16_t, D>(), from));
    return hn::BitCast(d, hn::ShiftLeft<16>(bits));
  }
  template <class V>
  static HWY_INLINE void Store(V v, uint8_t* to) {
    const hn::Rebind<int16_t, hn::DFromV<V>> halves;
    StoreBytes(hn::DemoteTo(halves, hn::ShiftRight<16>(Round(v))), to);
  }
};

// A group is kVectors consecutive vectors of accumulators.
template <class From, class To, size_t kVectors>
struct Group {
  template <size_t kIndex, class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* group) {
    return From::Load(d, group + kIndex * hn::MaxLanes(d) * From::kSize);
  }
  template <size_t kIndex, class D>
  static HWY_INLINE void Store(D d, const hn::Vec<D>* v, uint8_t* group) {
    To::Store(v[kIndex], group + kIndex * hn::MaxLanes(d) * To::kSize);
  }
};

// Between bfloat16s the accumulators' order is free. With even elements in one
// vector and odd ones in the next, no value has to leave its lane.
template <>
struct Group<BF16, BF16, 4> {
  template <size_t kIndex, class D>
  static HWY_INLINE hn::Vec<D> Load(D d, const uint8_t* group) {
    const hn::RebindToUnsigned<D> words;
    const auto pairs = LoadBytes(words, group + kIndex / 2 * d.MaxBytes());
    return hn::BitCast(d, kIndex % 2 == 0
                              ? hn::ShiftLeft<16>(pairs)
                              : hn::And(pairs, hn::Set(words, 0xFFFF'0000)));
  }
  template <size_t kIndex, class D>
  static HWY_INLINE void Store(D d, const hn::Vec<D>* v, uint8_t* group) {
    if constexpr (kIndex % 2 == 0) {
      const hn::Repartition<uint16_t, D> halves;
      const auto even = hn::ShiftRight<16>(BF16::Round(v[kIndex]));
      const auto odd = BF16::Round(v[kIndex + 1]);
      StoreBytes(
          hn::OddEven(hn::BitCast(halves, odd), hn::BitCast(halves, even)),
          group + kIndex / 2 * d.MaxBytes());
    }
  }
};

// The loop.

// Which payload and sign a NaN comes out with depends on the processor and on
// the order in which the compiler put the operands. Looking for one in a whole
// group takes half the instructions of replacing it in each vector.
template <size_t... kIndex, class D>
HWY_INLINE void UnifyNaNs(D d, hn::Vec<D>* v) {
  auto found = hn::IsEitherNaN(v[0], v[sizeof...(kIndex) - 1]);
  if constexpr (sizeof...(kIndex) > 1) {
    static_assert(sizeof...(kIndex) == 4);
    found = hn::Or(found, hn::IsEitherNaN(v[1], v[2]));
  }
  if (HWY_LIKELY(hn::AllFalse(d, found))) return;
  const auto nan = hn::Set(d, std::numeric_limits<hn::TFromD<D>>::quiet_NaN());
  ((v[kIndex] = hn::IfThenElse(hn::IsNaN(v[kIndex]), nan, v[kIndex])), ...);
}

// Reduces whole groups from element `at`, and returns the first element left.
// A group's loads all precede its stores, so `out` may be an input.
template <class Op, class From, class To, size_t... kIndex, class D>
HWY_INLINE size_t Sweep(D d, Inputs inputs, size_t at, size_t end,
                        uint8_t*& out, int64_t divisor) {
  using Lane = typename From::Lane;
  using Io = Group<From, To, sizeof...(kIndex)>;
  constexpr size_t kCount = sizeof...(kIndex) * hn::MaxLanes(D());
  if (end - at < kCount) return at;

  // Two inputs leave so little work to a group that walking the list would
  // show.
  const size_t number = inputs.size();
  const auto* first = static_cast<const uint8_t*>(inputs[0]);
  const auto* last = static_cast<const uint8_t*>(inputs[number - 1]);

  for (; at <= end - kCount; at += kCount, out += kCount * To::kSize) {
    const size_t offset = at * From::kSize;
    hn::Vec<D> v[] = {Io::template Load<kIndex>(d, first + offset)...};
    if (HWY_UNLIKELY(number != 2)) {
      for (size_t i = 1; i < number; ++i) {
        const uint8_t* next = static_cast<const uint8_t*>(inputs[i]) + offset;
        ((v[kIndex] = Op::Apply(v[kIndex], Io::template Load<kIndex>(d, next))),
         ...);
      }
    } else {
      ((v[kIndex] =
            Op::Apply(v[kIndex], Io::template Load<kIndex>(d, last + offset))),
       ...);
    }
    if constexpr (std::is_floating_point_v<Lane>) {
      if (std::is_same_v<Op, Sum> && HWY_UNLIKELY(divisor != 1)) {
        const auto by = hn::Set(d, static_cast<Lane>(divisor));
        ((v[kIndex] = hn::Div(v[kIndex], by)), ...);
      }
      UnifyNaNs<kIndex...>(d, v);
    }
    (Io::template Store<kIndex>(d, v, out), ...);
  }
  return at;
}

// Reduces elements [begin, end) of the inputs into the start of `out`, and
// divides sums of floats by `divisor`. The tail runs the same code as the body
// on narrower vectors, so it gives the same bits and touches no byte beyond.
template <class Op, class From, class To = From>
HWY_NOINLINE void Combine(Inputs inputs, size_t begin, size_t end, uint8_t* out,
                          int64_t divisor) {
  using Lane = typename From::Lane;
  size_t at = Sweep<Op, From, To, 0, 1, 2, 3>(hn::ScalableTag<Lane>(), inputs,
                                              begin, end, out, divisor);
  at = Sweep<Op, From, To, 0>(hn::Full128<Lane>(), inputs, at, end, out,
                              divisor);
  Sweep<Op, From, To, 0>(hn::FixedTag<Lane, 1>(), inputs, at, end, out,
                         divisor);
}

// The float32 sum. Two inputs leave so little work that testing each group for
// NaNs shows, so this only notes them, and mends the output if there were any.
HWY_NOINLINE void SumFloats(Inputs inputs, size_t begin, size_t end,
                            uint8_t* out, int64_t divisor) {
  using Float = Plain<float>;
  const hn::ScalableTag<float> d;
  constexpr size_t kCount = 4 * hn::MaxLanes(d);
  if (inputs.size() == 2 && divisor == 1 && end - begin >= kCount) {
    const size_t count = (end - begin) / kCount * kCount;
    const auto* a =
        static_cast<const uint8_t*>(inputs[0]) + begin * Float::kSize;
    const auto* b =
        static_cast<const uint8_t*>(inputs[1]) + begin * Float::kSize;
    auto found = hn::MaskFalse(d);
    for (size_t at = 0; at < count * Float::kSize; at += 4 * d.MaxBytes()) {
      hn::Vec<decltype(d)> v[4];
      HWY_UNROLL(4)
      for (size_t i = 0; i < 4; ++i) {
        const size_t offset = at + i * d.MaxBytes();
        v[i] = hn::Add(LoadBytes(d, a + offset), LoadBytes(d, b + offset));
        StoreBytes(v[i], out + offset);
      }
      found = hn::Or(found, hn::Or(hn::IsEitherNaN(v[0], v[1]),
                                   hn::IsEitherNaN(v[2], v[3])));
    }
    if (!hn::AllFalse(d, found)) Combine<Sum, Float>({out}, 0, count, out, 1);
    begin += count;
    out += count * Float::kSize;
  }
  if (begin < end) Combine<Sum, Float>(inputs, begin, end, out, divisor);
}

// To a bitwise operator, integers of any width are so many bytes.
template <class Op, size_t kSize>
void CombineBytes(Inputs inputs, size_t begin, size_t end, uint8_t* out,
                  int64_t divisor) {
  Combine<Op, Plain<uint8_t>>(inputs, begin * kSize, end * kSize, out, divisor);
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

// Choosing kernels, at compile time.

using Kernel = void (*)(Inputs inputs, size_t begin, size_t end, uint8_t* out,
                        int64_t divisor);

struct Plan {
  // Null if the reduction has no meaning.
  Kernel first = nullptr;
  // If there is one, `first` writes accumulators and this reads them.
  Kernel second = nullptr;
};

// From `dtype` to itself, or from a 16-bit float to float32.
template <class Op>
constexpr Kernel ArithmeticKernel(DType dtype) {
  constexpr bool kOrders = std::is_same_v<Op, Min> || std::is_same_v<Op, Max>;
  constexpr bool kAny = std::is_same_v<Op, Sum> || std::is_same_v<Op, Max>;
  switch (dtype) {
    case DType::kBool:
      return Combine<std::conditional_t<kAny, BitOr, BitAnd>, Bool>;
    // Sums and products wrap to the same bits with or without a sign.
    case DType::kInt8:
      return Combine<Op, Plain<std::conditional_t<kOrders, int8_t, uint8_t>>>;
    case DType::kInt16:
      return Combine<Op, Plain<std::conditional_t<kOrders, int16_t, uint16_t>>>;
    case DType::kInt32:
      return Combine<Op, Plain<std::conditional_t<kOrders, int32_t, uint32_t>>>;
    case DType::kInt64:
      return Combine<Op, Plain<std::conditional_t<kOrders, int64_t, uint64_t>>>;
    case DType::kUint8:
      return Combine<Op, Plain<uint8_t>>;
    case DType::kUint16:
      return Combine<Op, Plain<uint16_t>>;
    case DType::kUint32:
      return Combine<Op, Plain<uint32_t>>;
    case DType::kUint64:
      return Combine<Op, Plain<uint64_t>>;
    case DType::kFloat16:
      return Combine<Op, F16, Plain<float>>;
    case DType::kBFloat16:
      return Combine<Op, BF16, Plain<float>>;
    case DType::kFloat32:
      return std::is_same_v<Op, Sum> ? SumFloats : Combine<Op, Plain<float>>;
    case DType::kFloat64:
      return Combine<Op, Plain<double>>;
    default:
      return nullptr;
  }
}

template <class Op>
constexpr Plan ArithmeticPlan(DType from, DType to) {
  if (to != DType::kFloat16 && to != DType::kBFloat16) {
    return {ArithmeticKernel<Op>(from)};
  }
  // Given one input, this only rounds.
  const Kernel narrowing_sum = to == DType::kFloat16
                                   ? Combine<Sum, Plain<float>, F16>
                                   : Combine<Sum, Plain<float>, BF16>;
  if (!std::is_same_v<Op, Sum>)
    return {ArithmeticKernel<Op>(from), narrowing_sum};
  if (from == DType::kFloat16) return {Combine<Sum, F16>};
  if (from == DType::kBFloat16) return {Combine<Sum, BF16>};
  return {narrowing_sum};
}

// The sums of an integer average, in 64 bits.
constexpr Kernel WideSumKernel(DType dtype) {
  switch (dtype) {
    case DType::kInt8:
      return Combine<Sum, Widened<int8_t>, Plain<int64_t>>;
    case DType::kUint8:
      return Combine<Sum, Widened<uint8_t>, Plain<int64_t>>;
    case DType::kInt16:
      return Combine<Sum, Widened<int16_t>, Plain<int64_t>>;
    case DType::kUint16:
      return Combine<Sum, Widened<uint16_t>, Plain<int64_t>>;
    case DType::kInt32:
      return Combine<Sum, Widened<int32_t>, Plain<int64_t>>;
    case DType::kUint32:
      return Combine<Sum, Widened<uint32_t>, Plain<int64_t>>;
    default:
      return Combine<Sum, Plain<uint64_t>>;
  }
}

constexpr Kernel DivisionKernel(DType to) {
  if (to == DType::kUint64) return DivideSums<uint64_t>;
  if (to == DType::kInt64) return DivideSums<int64_t>;
  if (SizeOf(to) == 4) return DivideSums<uint32_t>;
  return SizeOf(to) == 2 ? DivideSums<uint16_t> : DivideSums<uint8_t>;
}

template <class Op>
constexpr Kernel BitwiseKernel(DType dtype) {
  if (dtype == DType::kBool) return Combine<Op, Bool>;
  if (SizeOf(dtype) == 8) return CombineBytes<Op, 8>;
  if (SizeOf(dtype) == 4) return CombineBytes<Op, 4>;
  return SizeOf(dtype) == 2 ? CombineBytes<Op, 2> : CombineBytes<Op, 1>;
}

constexpr Plan MakePlan(ReduceOp op, DType from, DType to) {
  if (from != to && to != AccumulatorType(from, op) &&
      from != AccumulatorType(to, op)) {
    return {};
  }
  switch (op) {
    case ReduceOp::kSum:
      return ArithmeticPlan<Sum>(from, to);
    case ReduceOp::kProduct:
      return ArithmeticPlan<Product>(from, to);
    case ReduceOp::kMin:
      return ArithmeticPlan<Min>(from, to);
    case ReduceOp::kMax:
      return ArithmeticPlan<Max>(from, to);
    case ReduceOp::kAvg:
      if (from == DType::kBool) return {};
      if (IsFloating(from)) return ArithmeticPlan<Sum>(from, to);
      return {WideSumKernel(from), DivisionKernel(to)};
    case ReduceOp::kBitAnd:
      return {IsFloating(from) ? nullptr : BitwiseKernel<BitAnd>(from)};
    case ReduceOp::kBitOr:
      return {IsFloating(from) ? nullptr : BitwiseKernel<BitOr>(from)};
    case ReduceOp::kBitXor:
      return {IsFloating(from) ? nullptr : BitwiseKernel<BitXor>(from)};
  }
  return {};
}

// The later ones have no kernels here: see reduce_float8.cc.
constexpr DType kLastDType = DType::kUint16;
constexpr size_t kDTypes = static_cast<size_t>(kLastDType) + 1;
using Plans = std::array<Plan, kAllReduceOps.size() * kDTypes * kDTypes>;

constexpr size_t PlanIndex(ReduceOp op, DType from, DType to) {
  return (static_cast<size_t>(op) * kDTypes + static_cast<size_t>(from)) *
             kDTypes +
         static_cast<size_t>(to);
}

constexpr Plans MakePlans() {
  Plans plans;
  for (const ReduceOp op : kAllReduceOps) {
    for (const DType from : kAllDTypes) {
      for (const DType to : kAllDTypes) {
        if (std::max(from, to) > kLastDType) continue;
        plans[PlanIndex(op, from, to)] = MakePlan(op, from, to);
      }
    }
  }
  return plans;
}

// A table, because on a few elements the choice is most of the cost.
constexpr Plans kPlans = MakePlans();

// Running them.

// Through a block of accumulators that stays in the first-level cache.
HWY_NOINLINE void RunTwoPasses(const Plan& plan, Inputs inputs, size_t count,
                               uint8_t* out, DType to, int64_t divisor) {
  if (divisor == 1 && SizeOf(to) == sizeof(int64_t)) {
    // An average's partial sums, with nothing to divide or narrow.
    return plan.first(inputs, 0, count, out, 1);
  }
  constexpr size_t kBlock = 512;
  alignas(64) int64_t block[kBlock];
  const void* const partial = block;
  for (size_t at = 0; at < count; at += kBlock) {
    const size_t size = std::min(kBlock, count - at);
    plan.first(inputs, at, at + size, reinterpret_cast<uint8_t*>(block), 1);
    plan.second(Inputs(&partial, 1), 0, size, out + at * SizeOf(to), divisor);
  }
}

void RunReduction(const Reduction& reduction, Inputs inputs, void* output,
                  size_t count) {
  auto* const out = static_cast<uint8_t*>(output);
  const int64_t divisor =
      reduction.op == ReduceOp::kAvg ? reduction.divisor : 1;
  const Plan& plan =
      kPlans[PlanIndex(reduction.op, reduction.from, reduction.to)];
  if (plan.second != nullptr) {
    RunTwoPasses(plan, inputs, count, out, reduction.to, divisor);
  } else if (plan.first != nullptr) {
    plan.first(inputs, 0, count, out, divisor);
  }
}

}  // namespace
}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
