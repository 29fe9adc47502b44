#include <algorithm>
#include <cmath>
#include <random>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/moe/conformance/fixture.h"
#include "weft/moe/conformance/kernel_suite.h"

namespace weft::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;
using ::testing::NanSensitiveFloatEq;
using ::testing::Pointwise;

constexpr DType kSummable[] = {kFloat32, kFloat16, kBFloat16};
// Around a vector, a thread's share and a block's tile.
constexpr int64_t kWidths[] = {0, 1, 6, 8, 33, 64, 260, 1032, 4112};

Floats Random(std::mt19937& random, DType dtype, int64_t count) {
  Floats values(count);
  for (float& value : values) {
    value = (static_cast<int>(random() % 20001) - 10000) / 81.0f;
  }
  return Rounded(dtype, values);
}

// Uses every row of both buffers but their last, in a random order.
struct RandomIndexMap {
  RandomIndexMap(std::mt19937& random, Fixture& fixture, int64_t rows,
                 int64_t slots) {
    for (int64_t i = 0; i < rows * slots; ++i) {
      const int kind = random() % 4;
      targets.push_back(kind == 0   ? -1
                        : kind == 1 ? -1 - onward_rows++
                                    : expert_rows++ - 1);
    }
    std::shuffle(targets.begin(), targets.end(), random);
    const Tensor table = fixture.Put(kInt32, targets, {rows, slots});
    map = {static_cast<const int32_t*>(table.data()), rows, slots};
  }

  int64_t expert_rows = 1;
  int64_t onward_rows = 1;
  Floats targets;
  moe::IndexMap map;
};

TEST_P(KernelTest, CountsAndSortsStably) {
  std::mt19937 random(1);
  for (const int64_t count : {0, 1, 129, 20000}) {
    for (const int64_t experts : {1, 6, 7, 255, 70000}) {
      Fixture fixture(stream());
      const DType dtype = experts % 2 == 0 ? kInt64 : kInt32;
      Floats values(count);
      Floats counts(experts + 2);
      std::vector<std::pair<float, float>> order;
      for (float& id : values) {
        id = static_cast<int64_t>(random() % (experts + 3)) - 2;
        const float bin =
            id == -1 ? experts : (id < 0 || id >= experts ? experts + 1 : id);
        ++counts[bin];
        order.emplace_back(bin, order.size());
      }
      std::ranges::sort(order);
      Floats positions;
      for (const auto& pair : order) positions.push_back(pair.second);

      const moe::Ids ids = {fixture.Put(dtype, values, {count}).data(),
                            dtype == kInt64, count, experts};
      const Tensor bins = fixture.Poisoned(kInt64, {experts + 2});
      const Tensor sorted = fixture.Poisoned(kInt64, {count});
      ASSERT_OK_AND_ASSIGN(const int64_t bytes,
                           kernels().SortScratch(ids, stream().device()));
      ASSERT_OK(
          kernels().Count(ids, static_cast<int64_t*>(bins.data()), stream()));
      ASSERT_OK(kernels().Sort(ids, static_cast<int64_t*>(sorted.data()),
                               fixture.Poisoned(kUint8, {bytes}).data(),
                               stream()));
      EXPECT_EQ(fixture.Get(bins), counts);
      EXPECT_EQ(fixture.Get(sorted), positions);
    }
  }
}

void CheckPermute(const moe::Kernels& kernels, Stream& stream, int64_t rows,
                  int64_t width, int64_t skew) {
  SCOPED_TRACE(absl::StrCat("width ", width, ", skew ", skew));
  std::mt19937 random(width);
  Fixture fixture(stream);
  const RandomIndexMap plan(random, fixture, rows, 5);
  const Floats in = Random(random, kInt8, rows * width);
  const Tensor experts =
      fixture.Poisoned(kInt8, {plan.expert_rows, width}, skew);
  const Tensor onward = fixture.Poisoned(kInt8, {plan.onward_rows, width});
  Floats on_experts = fixture.Get(experts);
  Floats on_onward = fixture.Get(onward);
  const auto place = [&](const Floats& from, bool to_experts) {
    for (int64_t i = 0; i < rows * 5; ++i) {
      const int64_t target = plan.targets[i];
      if (target == -1 || (target >= 0 && !to_experts)) continue;
      std::copy_n(from.begin() + i / 5 * width, width,
                  target >= 0 ? on_experts.begin() + target * width
                              : on_onward.begin() + (-2 - target) * width);
    }
    EXPECT_EQ(fixture.Get(experts), on_experts);
    EXPECT_EQ(fixture.Get(onward), on_onward);
  };
  ASSERT_OK(kernels.Permute(
      {plan.map, width, fixture.Put(kInt8, in, {rows, width}).data(),
       experts.data(), onward.data()},
      stream));
  place(in, true);
  ASSERT_OK(kernels.Permute({plan.map, width, nullptr, nullptr, onward.data()},
                            stream));
  place(Floats(in.size()), false);
}

TEST_P(KernelTest, PermutesRowsOfAnyWidthAndAlignment) {
  for (const int64_t width : kWidths) {
    for (const int64_t skew : {0, 1, 2, 4, 8}) {
      CheckPermute(kernels(), stream(), 4, width, skew);
    }
  }
  CheckPermute(kernels(), stream(), 0, 16, 0);
  // Large enough for the host to write past its cache.
  CheckPermute(kernels(), stream(), 60, 14352, 16);
}

TEST_P(KernelTest, SumsInSlotOrderToTheBit) {
  std::mt19937 random(2);
  for (const DType dtype : kSummable) {
    for (const int64_t width : kWidths) {
      for (int variant = 0; variant < 4; ++variant) {
        SCOPED_TRACE(absl::StrCat(Name(dtype), " ", width, " ", variant));
        Fixture fixture(stream());
        const int64_t slots = 1 + 3 * variant;
        const bool weighted = variant != 1;
        const DType partial = variant >= 2 ? kFloat32 : dtype;
        const DType result = variant % 3 == 0 ? kFloat32 : dtype;
        const RandomIndexMap plan(random, fixture, 3, slots);
        const Floats experts = Random(random, dtype, plan.expert_rows * width);
        const Floats onward = Random(random, partial, plan.onward_rows * width);
        const Floats weights = Random(random, kFloat32, 3 * slots);
        Floats sums(3 * width);
        for (int64_t at = 0; at < 3 * slots; ++at) {
          const int64_t target = plan.targets[at];
          for (int64_t i = 0; i < width && target != -1; ++i) {
            sums[at / slots * width + i] +=
                target < 0 ? onward[(-2 - target) * width + i]
                           : (weighted ? weights[at] : 1) *
                                 experts[target * width + i];
          }
        }

        const Tensor out = fixture.Poisoned(result, {4, width}, width == 64);
        Floats expected = fixture.Get(out);
        std::ranges::copy(Rounded(result, sums), expected.begin());
        ASSERT_OK(kernels().Unpermute(
            {plan.map, width, dtype,
             fixture.Put(dtype, experts, {plan.expert_rows, width}).data(),
             weighted ? fixture.Put(kFloat32, weights, {3, slots}).data()
                      : nullptr,
             fixture.Put(partial, onward, {plan.onward_rows, width}).data(),
             out.data(), partial == kFloat32, result == kFloat32},
            stream()));
        EXPECT_EQ(fixture.Get(out), expected);
      }
    }
  }
}

TEST_P(KernelTest, SumsKeepInfinitiesNansAndSubnormals) {
  for (const DType dtype : kSummable) {
    Fixture fixture(stream());
    Floats row;
    for (int i = 0; i < 8; ++i) {
      row.insert(row.end(), {INFINITY, -INFINITY, NAN, -NAN, 60000, 0x1p-24f,
                             0x1p-130f, 0x1.fep127f});
    }
    Floats doubled = Rounded(dtype, row);
    for (float& value : doubled) value *= 2;
    const Tensor out = fixture.Poisoned(dtype, {64});
    ASSERT_OK(kernels().Unpermute(
        {.map = {static_cast<int32_t*>(fixture.Put(kInt32, {0}, {1}).data()), 1,
                 1},
         .width = 64,
         .dtype = dtype,
         .experts = fixture.Put(dtype, row, {64}).data(),
         .weights = fixture.Put(kFloat32, {2}, {1}).data(),
         .out = out.data()},
        stream()));
    EXPECT_THAT(fixture.Get(out),
                Pointwise(NanSensitiveFloatEq(), Rounded(dtype, doubled)));
  }
}

TEST_P(KernelTest, DifferentiatesSums) {
  std::mt19937 random(3);
  for (const DType dtype : kSummable) {
    for (const int64_t width : kWidths) {
      SCOPED_TRACE(absl::StrCat(Name(dtype), " ", width));
      Fixture fixture(stream());
      const RandomIndexMap plan(random, fixture, 4, 3);
      const int64_t rows = plan.expert_rows;
      // Whole numbers, whose dot products are exact in any order.
      const Floats in = Random(random, kInt8, 4 * width);
      const Floats experts = Random(random, kInt8, rows * width);
      const Floats weights = Random(random, kFloat32, 12);
      const Tensor of_experts =
          fixture.Poisoned(dtype, {rows, width}, width == 64);
      const Tensor of_weights = fixture.Poisoned(kFloat32, {rows, 3});
      Floats scaled = fixture.Get(of_experts);
      Floats dots = fixture.Get(of_weights);
      for (int64_t at = 0; at < 12; ++at) {
        const int64_t target = plan.targets[at];
        if (target < 0) continue;
        std::fill_n(&dots[target * 3], 3, 0.0f);
        for (int64_t i = 0; i < width; ++i) {
          const float gradient = in[at / 3 * width + i];
          scaled[target * width + i] = weights[at] * gradient;
          dots[target * 3 + at % 3] += gradient * experts[target * width + i];
        }
      }
      ASSERT_OK(kernels().Differentiate(
          {plan.map, width, dtype, fixture.Put(dtype, in, {4, width}).data(),
           fixture.Put(dtype, experts, {rows, width}).data(),
           fixture.Put(kFloat32, weights, {12}).data(), of_experts.data(),
           of_weights.data()},
          stream()));
      EXPECT_EQ(fixture.Get(of_experts), Rounded(dtype, scaled));
      EXPECT_EQ(fixture.Get(of_weights), dots);
    }
  }
}

// The row starts past 2^32 bytes and 2^31 elements. Only it is ever touched.
TEST_P(KernelTest, OffsetsHave64Bits) {
  constexpr int64_t kRow = 300000;
  for (const int64_t width : {7168, 7169}) {
    const auto experts =
        Tensor::Empty(kBFloat16, {kRow + 2, width}, stream().device());
    if (!experts.ok()) GTEST_SKIP() << experts.status();
    Fixture fixture(stream());
    const moe::IndexMap map = {
        static_cast<int32_t*>(fixture.Put(kInt32, {kRow}, {1}).data()), 1, 1};
    const Tensor token = fixture.Put(kBFloat16, Floats(width, 3), {width});
    const Tensor weight = fixture.Put(kFloat32, {2}, {1});
    const Tensor sum = fixture.Poisoned(kBFloat16, {width});
    const Tensor dots = fixture.Poisoned(kFloat32, {kRow + 1});
    const Tensor next_rows = *experts->Slice(width, experts->numel() - width);
    ASSERT_OK(kernels().Permute({map, 2 * width, token.data(), experts->data()},
                                stream()));
    ASSERT_OK(kernels().Unpermute({map, width, kBFloat16, experts->data(),
                                   weight.data(), nullptr, sum.data()},
                                  stream()));
    ASSERT_OK(kernels().Differentiate(
        {map, width, kBFloat16, token.data(), experts->data(), weight.data(),
         next_rows.data(), dots.data()},
        stream()));
    EXPECT_EQ(fixture.Get(*experts->Slice(kRow * width, width)),
              Floats(width, 3));
    EXPECT_EQ(fixture.Get(sum), Floats(width, 6));
    EXPECT_EQ(fixture.Get(*next_rows.Slice(kRow * width, width)),
              Floats(width, 6));
    EXPECT_THAT(fixture.Get(*dots.Slice(kRow, 1)), ElementsAre(9 * width));
  }
}

}  // namespace
}  // namespace weft::testing
