#include "weft/tensor/reduce.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "weft/tensor/float16.h"
#include "weft/tensor/reduce/reference.h"

// clang-format off
#include "weft/tensor/reduce/reduce_targets.h"
#include "hwy/targets.h"
// clang-format on

namespace weft {
namespace {

using ::weft::testing::RandomElements;
using ::weft::testing::ReferenceReduce;
using Bytes = std::vector<std::byte>;

// Longer than the widest step, with a remainder for each narrower one.
constexpr size_t kBodyAndTail = 256 + 16 + 3;

constexpr std::byte kPoison{0xA5};

template <typename T>
Bytes BytesOf(const std::vector<T>& values) {
  const auto* begin = reinterpret_cast<const std::byte*>(values.data());
  return {begin, begin + values.size() * sizeof(T)};
}

std::vector<Bytes> RandomInputs(DType dtype, size_t number, size_t count,
                                uint64_t seed) {
  std::vector<Bytes> inputs(number);
  for (Bytes& input : inputs) input = RandomElements(dtype, count, seed++);
  return inputs;
}

// Every meaningful combination of operator, dtype and accumulator.
std::vector<Reduction> AllReductions(int64_t divisor) {
  std::vector<Reduction> all;
  for (const DType dtype : kAllDTypes) {
    for (const ReduceOp op : kAllReduceOps) {
      if (!CheckReduction(dtype, op).ok()) continue;
      all.push_back({op, dtype, dtype, divisor});
      if (const DType wide = AccumulatorType(dtype, op); wide != dtype) {
        all.push_back({op, dtype, wide, divisor});
        all.push_back({op, wide, dtype, divisor});
      }
    }
  }
  return all;
}

struct BufferLayout {
  size_t misalignment = 0;  // Of the output; each input's is one more.
  int in_place = -1;        // The input that is also the output, if any.
};

// Reduces into poison, between guard bytes that must survive. Each input ends
// where its allocation does, so that AddressSanitizer sees a read beyond it.
Bytes Reduced(const Reduction& reduction, const std::vector<Bytes>& inputs,
              BufferLayout layout = {}) {
  constexpr size_t kGuard = 256;
  const size_t count = inputs[0].size() / SizeOf(reduction.from);
  const size_t size = count * SizeOf(reduction.to);
  Bytes buffer(kGuard + layout.misalignment + size + kGuard, kPoison);
  std::byte* const out = &buffer[kGuard + layout.misalignment];

  std::vector<Bytes> moved(inputs.size());
  std::vector<const void*> pointers(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const size_t offset = (layout.misalignment + 1 + i) % 64;
    moved[i].resize(offset + inputs[i].size());
    std::byte* const input =
        static_cast<int>(i) == layout.in_place ? out : moved[i].data() + offset;
    std::ranges::copy(inputs[i], input);
    pointers[i] = input;
  }
  Reduce(reduction, pointers, out, count);

  Bytes result(out, out + size);
  std::fill_n(out, size, kPoison);
  EXPECT_EQ(std::memcmp(buffer.data(), Bytes(buffer.size(), kPoison).data(),
                        buffer.size()),
            0)
      << "wrote outside the output";
  return result;
}

::testing::AssertionResult MatchesReference(const Reduction& reduction,
                                            const std::vector<Bytes>& inputs,
                                            BufferLayout layout = {}) {
  const Bytes expected = ReferenceReduce(reduction, inputs);
  const Bytes actual = Reduced(reduction, inputs, layout);
  if (actual == expected) return ::testing::AssertionSuccess();

  const size_t size = SizeOf(reduction.to);
  const size_t index =
      (std::ranges::mismatch(actual, expected).in1 - actual.begin()) / size;
  const auto element = [&](const Bytes& bytes) {
    return ::testing::PrintToString(
        Bytes(&bytes[index * size], &bytes[index * size] + size));
  };
  return ::testing::AssertionFailure()
         << Name(reduction.op) << " of " << inputs.size() << " inputs from "
         << Name(reduction.from) << " to " << Name(reduction.to) << ": element "
         << index << " of " << actual.size() / size << " is " << element(actual)
         << ", not " << element(expected);
}

// Holds both the kernels, at every position, and the reference to an answer
// that was worked out from the promises.
template <typename T>
void ExpectResult(ReduceOp op, const std::vector<T>& values, T expected) {
  SCOPED_TRACE(std::string(Name(op)) + ::testing::PrintToString(values));
  std::vector<Bytes> inputs;
  inputs.reserve(values.size());
  for (const T value : values) {
    inputs.push_back(BytesOf(std::vector<T>(kBodyAndTail, value)));
  }
  const Reduction reduction = {op, DTypeOf<T>(), DTypeOf<T>(),
                               std::ssize(values)};
  const Bytes answer = BytesOf(std::vector<T>(kBodyAndTail, expected));
  EXPECT_EQ(Reduced(reduction, inputs), answer);
  EXPECT_EQ(ReferenceReduce(reduction, inputs), answer);
}

// The parameter is the Highway target to run on.
class ReduceTest : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override { hwy::SetSupportedTargetsForTest(GetParam()); }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

INSTANTIATE_TEST_SUITE_P(
    EveryTarget, ReduceTest,
    ::testing::ValuesIn(hwy::SupportedAndGeneratedTargets()),
    [](const auto& test) { return hwy::TargetName(test.param); });

TEST_P(ReduceTest, MatchesTheReferenceOnRandomCases) {
  std::mt19937_64 random(1);
  for (const size_t count :
       {0,  1,  2,  3,   4,   7,   15,  16,  17,  31,  32,  33,
        63, 64, 65, 127, 128, 255, 256, 257, 511, 512, 513, 1555}) {
    for (Reduction reduction : AllReductions(1)) {
      const size_t number = 1 + random() % 6;
      reduction.divisor = 1 + static_cast<int64_t>(random() % 7);
      BufferLayout layout = {.misalignment = random() % 64};
      if (reduction.from == reduction.to && random() % 2 == 0) {
        layout.in_place = static_cast<int>(random() % number);
      }
      ASSERT_TRUE(MatchesReference(
          reduction, RandomInputs(reduction.from, number, count, random()),
          layout));
    }
  }
}

TEST_P(ReduceTest, TakesThousandsOfInputs) {
  constexpr int kNumber = 2500;
  for (const DType dtype : {DType::kInt8, DType::kUint32, DType::kBFloat16}) {
    std::vector<Bytes> inputs = RandomInputs(dtype, kNumber, kBodyAndTail, 1);
    if (dtype == DType::kBFloat16) {
      // Below 2 and so finite, or a NaN would decide every element.
      for (Bytes& input : inputs) {
        for (std::byte& byte : input) byte &= std::byte{0xBF};
      }
    }
    for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kAvg}) {
      EXPECT_TRUE(MatchesReference({op, dtype, dtype, kNumber}, inputs,
                                   {.in_place = kNumber - 1}));
    }
  }
}

TEST_P(ReduceTest, TakesNullPointersWithoutElements) {
  for (const Reduction& reduction : AllReductions(2)) {
    // Any access would crash.
    Reduce(reduction, {nullptr, nullptr}, nullptr, 0);
  }
}

TEST_P(ReduceTest, StepsThroughTheAccumulatorGiveTheBitsOfOne) {
  for (const Reduction& whole : AllReductions(5)) {
    if (whole.from != whole.to) continue;
    const DType dtype = whole.from;
    const DType wide = AccumulatorType(dtype, whole.op);
    const std::vector<Bytes> in = RandomInputs(dtype, 5, kBodyAndTail, 1);
    const auto widen = [&](const std::vector<Bytes>& inputs) {
      return Reduced({whole.op, dtype, wide}, inputs);
    };
    const Bytes first_four = Reduced(
        {whole.op, wide, wide}, {widen({in[0], in[1], in[2]}), widen({in[3]})});
    EXPECT_EQ(Reduced({whole.op, wide, dtype, 5}, {first_four, widen({in[4]})}),
              ReferenceReduce(whole, in))
        << Name(whole.op) << " of " << Name(dtype);
  }
}

TEST_P(ReduceTest, WidensEvery16BitFloat) {
  std::vector<uint16_t> all(1 << 16);
  std::iota(all.begin(), all.end(), 0);
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (const DType to : {dtype, DType::kFloat32}) {
      EXPECT_TRUE(
          MatchesReference({ReduceOp::kSum, dtype, to}, {BytesOf(all)}));
    }
  }
}

// Every tie of either type, and the floats on both sides of it.
TEST_P(ReduceTest, RoundsTo16BitsAtEveryBoundary) {
  for (const auto& [dtype, shift] :
       {std::pair(DType::kFloat16, 12), std::pair(DType::kBFloat16, 15)}) {
    std::vector<uint32_t> floats;
    for (uint64_t tie = 0; tie < uint64_t{1} << 32; tie += 1 << shift) {
      // Far outside float16's range, a sample will do.
      const uint64_t exponent = (tie >> 23) % 256;
      const bool far = exponent < 127 - 26 || exponent > 127 + 16;
      if (dtype == DType::kFloat16 && far && tie % (1 << 20) != 0) continue;
      for (const uint64_t bits : {tie - 1, tie, tie + 1}) {
        floats.push_back(static_cast<uint32_t>(bits));
      }
    }
    EXPECT_TRUE(MatchesReference({ReduceOp::kSum, DType::kFloat32, dtype},
                                 {BytesOf(floats)}));
  }
}

TEST_P(ReduceTest, CombinesEveryPairOf8BitFloats) {
  std::vector<Bytes> pairs(2);
  for (int pair = 0; pair < 1 << 16; ++pair) {
    pairs[0].push_back(static_cast<std::byte>(pair / 256));
    pairs[1].push_back(static_cast<std::byte>(pair % 256));
  }
  for (const Reduction& reduction : AllReductions(2)) {
    if (IsFloat8(reduction.from) && reduction.to == reduction.from) {
      EXPECT_TRUE(MatchesReference(reduction, pairs));
    }
  }
}

// Every tie of any type, and the floats on both sides of it.
TEST_P(ReduceTest, RoundsTo8BitsAtEveryBoundary) {
  std::vector<uint32_t> floats;
  for (uint32_t high = 0; high < 1 << 15; ++high) {
    floats.insert(floats.end(),
                  {(high << 17) - 1, high << 17, (high << 17) + 1});
  }
  for (const DType dtype : kAllDTypes) {
    if (!IsFloat8(dtype)) continue;
    EXPECT_TRUE(MatchesReference({ReduceOp::kSum, DType::kFloat32, dtype},
                                 {BytesOf(floats)}));
  }
}

TEST_P(ReduceTest, Rounds8BitFloatsOnce) {
  const auto result = [](ReduceOp op, const std::vector<uint8_t>& elements) {
    std::vector<Bytes> inputs;
    inputs.reserve(elements.size());
    for (const uint8_t bits : elements) inputs.push_back({std::byte{bits}});
    const Reduction reduction = {op, DType::kFloat8E4M3Fn, DType::kFloat8E4M3Fn,
                                 std::ssize(elements)};
    return static_cast<int>(Reduced(reduction, inputs)[0]);
  };
  EXPECT_EQ(result(ReduceOp::kSum, {0x58, 0x38, 0x38}), 0x59);  // 16 + 1 + 1
  EXPECT_EQ(result(ReduceOp::kSum, {0x7E, 0x7E, 0xFE}),
            0x7E);  // 448 + 448 - 448
  EXPECT_EQ(result(ReduceOp::kAvg, {0x7E, 0x7E, 0x7E}), 0x7E);
  EXPECT_EQ(result(ReduceOp::kMax, {0x7E, 0xFF, 0x38}), 0x7F);  // NaN
}

TEST_P(ReduceTest, CombinesFromFirstToLast) {
  ExpectResult<float>(ReduceOp::kSum, {0x1p24f, 1, 1, -0x1p24f}, 0);
  ExpectResult<float>(ReduceOp::kSum, {1, 1, 0x1p24f, -0x1p24f}, 2);
}

TEST_P(ReduceTest, RoundsHalvesOnce) {
  const auto f16 = [](float value) { return Float16(value); };
  const auto bf16 = [](float value) { return BFloat16(value); };
  ExpectResult(ReduceOp::kSum, {f16(15360), f16(14208)}, f16(29568));
  ExpectResult(ReduceOp::kSum, {f16(2048), f16(1), f16(1)}, f16(2050));
  ExpectResult(ReduceOp::kSum, {bf16(256), bf16(1), bf16(1)}, bf16(258));
  ExpectResult(ReduceOp::kSum, {f16(60000), f16(60000), f16(-60000)},
               f16(60000));
  ExpectResult(ReduceOp::kSum, {f16(60000), f16(60000)},
               Float16::FromBits(0x7C00));
  ExpectResult(ReduceOp::kProduct, {f16(512), f16(512), f16(0.125f)},
               f16(32768));
  ExpectResult(ReduceOp::kAvg, {f16(65504), f16(65504), f16(65504)},
               f16(65504));
}

// Bits is the unsigned integer of the same size as T.
template <typename T, typename Bits>
void ExpectSpecialValues(Bits quiet_nan) {
  const auto of = [](float value) { return static_cast<T>(value); };
  const auto from_bits = [](Bits bits) { return std::bit_cast<T>(bits); };
  const T infinity = of(std::numeric_limits<float>::infinity());
  const T minus_infinity = of(-std::numeric_limits<float>::infinity());
  const T nan = from_bits(quiet_nan);
  const T signalling = from_bits(std::bit_cast<Bits>(infinity) + 1);
  const T all_ones = from_bits(std::numeric_limits<Bits>::max());

  for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kProduct, ReduceOp::kMin,
                            ReduceOp::kMax, ReduceOp::kAvg}) {
    for (const T odd : {signalling, all_ones}) {
      ExpectResult(op, {odd}, nan);
      ExpectResult(op, {odd, infinity, minus_infinity}, nan);
      ExpectResult(op, {of(1), odd, of(2)}, nan);
      ExpectResult(op, {of(1), of(2), odd}, nan);
    }
  }
  ExpectResult(ReduceOp::kSum, {infinity, minus_infinity}, nan);
  ExpectResult(ReduceOp::kProduct, {infinity, of(0)}, nan);
  ExpectResult(ReduceOp::kAvg, {infinity, of(-1)}, infinity);
  ExpectResult(ReduceOp::kMin, {infinity, minus_infinity}, minus_infinity);

  ExpectResult(ReduceOp::kMin, {of(0), of(-0.0f)}, of(-0.0f));
  ExpectResult(ReduceOp::kMin, {of(-0.0f), of(0)}, of(-0.0f));
  ExpectResult(ReduceOp::kMax, {of(0), of(-0.0f)}, of(0));
  ExpectResult(ReduceOp::kMax, {of(-0.0f), of(0)}, of(0));
  ExpectResult(ReduceOp::kSum, {of(-0.0f), of(-0.0f)}, of(-0.0f));

  ExpectResult(ReduceOp::kSum, {from_bits(1), from_bits(2)}, from_bits(3));
  ExpectResult(ReduceOp::kAvg, {from_bits(1), from_bits(2)}, from_bits(2));
  ExpectResult(ReduceOp::kMax, {of(0), from_bits(1)}, from_bits(1));
}

TEST_P(ReduceTest, KeepsThePromisesOnSpecialValues) {
  ExpectSpecialValues<Float16, uint16_t>(0x7E00);
  ExpectSpecialValues<BFloat16, uint16_t>(0x7FC0);
  ExpectSpecialValues<float, uint32_t>(0x7FC0'0000);
  ExpectSpecialValues<double, uint64_t>(0x7FF8'0000'0000'0000);
}

TEST_P(ReduceTest, AveragesDivide) {
  static_assert(5.0f / 3 != 5.0f * (1.0f / 3) && 5.0 / 3 != 5.0 * (1.0 / 3));
  ExpectResult<float>(ReduceOp::kAvg, {1, 2, 2}, 5.0f / 3);
  ExpectResult<double>(ReduceOp::kAvg, {1, 2, 2}, 5.0 / 3);
}

TEST_P(ReduceTest, IntegersWrap) {
  ExpectResult<int8_t>(ReduceOp::kSum, {127, 1}, -128);
  ExpectResult<int8_t>(ReduceOp::kProduct, {-3, 100}, -44);
  ExpectResult<int16_t>(ReduceOp::kSum, {INT16_MAX, 1}, INT16_MIN);
  ExpectResult<int16_t>(ReduceOp::kMin, {1, -1}, -1);
  ExpectResult<uint16_t>(ReduceOp::kMin, {1, UINT16_MAX}, 1);
  ExpectResult<int32_t>(ReduceOp::kSum, {INT32_MAX, 1}, INT32_MIN);
  ExpectResult<int64_t>(ReduceOp::kProduct, {INT64_MAX, 2}, -2);
  ExpectResult<uint64_t>(ReduceOp::kMax, {1, UINT64_MAX}, UINT64_MAX);
  ExpectResult<int64_t>(ReduceOp::kMax, {1, -1}, 1);
}

TEST_P(ReduceTest, IntegerAveragesTruncateAndDoNotOverflow) {
  ExpectResult<int8_t>(ReduceOp::kAvg, {-128, -128, -127}, -127);
  ExpectResult<uint8_t>(ReduceOp::kAvg, {255, 255, 254}, 254);
  ExpectResult<int16_t>(ReduceOp::kAvg, {INT16_MIN, INT16_MIN}, INT16_MIN);
  ExpectResult<uint16_t>(ReduceOp::kAvg, {UINT16_MAX, UINT16_MAX}, UINT16_MAX);
  ExpectResult<int32_t>(ReduceOp::kAvg, {INT32_MIN, INT32_MIN}, INT32_MIN);
  ExpectResult<uint32_t>(ReduceOp::kAvg, {UINT32_MAX, UINT32_MAX}, UINT32_MAX);
  ExpectResult<int64_t>(ReduceOp::kAvg, {-3, -4}, -3);
  ExpectResult<uint64_t>(ReduceOp::kAvg, {UINT64_MAX, 0}, UINT64_MAX / 2);
}

TEST_P(ReduceTest, AnyNonzeroByteIsTrue) {
  using Row = std::vector<uint8_t>;
  const std::vector<Bytes> inputs = {BytesOf(Row{0, 0, 128, 2, 128}),
                                     BytesOf(Row{0, 7, 0, 4, 128})};
  const auto result = [&](ReduceOp op) {
    return Reduced({op, DType::kBool, DType::kBool}, inputs);
  };
  for (const auto op : {ReduceOp::kSum, ReduceOp::kMax, ReduceOp::kBitOr}) {
    EXPECT_EQ(result(op), BytesOf(Row{0, 1, 1, 1, 1})) << Name(op);
  }
  for (const auto op :
       {ReduceOp::kProduct, ReduceOp::kMin, ReduceOp::kBitAnd}) {
    EXPECT_EQ(result(op), BytesOf(Row{0, 0, 0, 1, 1})) << Name(op);
  }
  EXPECT_EQ(result(ReduceOp::kBitXor), BytesOf(Row{0, 1, 1, 0, 0}));
}

// Tests of rank order, here and in other packages, rest on this.
TEST(RandomElementsTest, SumsDependOnTheOrder) {
  for (const DType dtype : {DType::kFloat32, DType::kFloat64}) {
    const std::vector<Bytes> in = RandomInputs(dtype, 3, 32, 1);
    const Reduction sum = {ReduceOp::kSum, dtype, dtype};
    EXPECT_NE(ReferenceReduce(sum, in),
              ReferenceReduce(sum, {in[2], in[1], in[0]}));
  }
}

}  // namespace
}  // namespace weft
