#include "weft/tensor/tensor.h"

#include <limits>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/testing/fakes/gpu.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::weft::testing::FailsWith;

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();

auto IsRefused(const char* reason) {
  return FailsWith(absl::StatusCode::kInvalidArgument, reason);
}

TEST(TensorTest, DefaultIsEmptyAndOnTheHost) {
  const Tensor tensor;
  EXPECT_EQ(tensor.ToString(), "float32[0]");
  EXPECT_EQ(tensor.nbytes(), 0u);
  EXPECT_TRUE(tensor.on_host());
  EXPECT_EQ(&tensor.device(), &Device::Host());
}

TEST(TensorTest, BorrowsASpan) {
  std::vector<int64_t> values = {1, 2, 3};
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
  EXPECT_EQ(tensor.data(), values.data());
  EXPECT_EQ(tensor.ToString(), "int64[3]");
  EXPECT_EQ(tensor.nbytes(), 24u);
  EXPECT_FALSE(tensor.read_only());
  EXPECT_TRUE(Tensor::Borrow(absl::MakeConstSpan(values)).read_only());
}

TEST(TensorTest, SizesHave64Bits) {
  double never_read = 0;
  const Tensor tensor =
      Tensor::Borrow(&never_read, DType::kFloat64, int64_t{1} << 33);
  EXPECT_EQ(tensor.nbytes(), size_t{1} << 36);
  EXPECT_EQ(tensor.ToString(), "float64[8589934592]");
}

TEST(TensorTest, EmptyHasItsShape) {
  ASSERT_OK_AND_ASSIGN(const Tensor matrix,
                       Tensor::Empty(DType::kBFloat16, {3, 4}));
  EXPECT_THAT(matrix.shape(), ElementsAre(3, 4));
  EXPECT_EQ(matrix.nbytes(), 24u);
  EXPECT_EQ(matrix.ToString(), "bfloat16[3, 4]");
  EXPECT_TRUE(matrix.on_host());

  ASSERT_OK_AND_ASSIGN(const Tensor scalar, Tensor::Empty(DType::kBool, {}));
  EXPECT_EQ(scalar.numel(), 1);
  EXPECT_EQ(scalar.ToString(), "bool[]");

  EXPECT_EQ(Tensor::Empty(DType::kInt32, {kMax, kMax, 0}).value().numel(), 0);
}

TEST(TensorTest, EmptyRefusesImpossibleShapes) {
  EXPECT_THAT(Tensor::Empty(DType::kInt8, {-2, -2}), IsRefused("negative"));
  EXPECT_THAT(Tensor::Empty(DType::kInt8, {0, -1}), IsRefused("negative"));
  EXPECT_THAT(Tensor::Empty(DType::kInt8, {int64_t{1} << 32, int64_t{1} << 32}),
              IsRefused("2^63 bytes"));
  EXPECT_THAT(Tensor::Empty(DType::kInt32, {int64_t{1} << 61}),
              IsRefused("2^63 bytes"));
  EXPECT_OK(Tensor::Empty(DType::kInt8, std::vector<int64_t>(8, 1)));
  EXPECT_THAT(Tensor::Empty(DType::kInt8, std::vector<int64_t>(9, 1)),
              IsRefused("more than 8 dimensions"));
  EXPECT_THAT(Tensor::Empty(static_cast<DType>(99), {1}), IsRefused("dtype"));
  EXPECT_THAT(Tensor::Empty(DType::kInt8, {int64_t{1} << 62}),
              FailsWith(absl::StatusCode::kResourceExhausted, "allocate"));
}

TEST(TensorTest, WrapTakesNullOnlyWithoutElements) {
  ASSERT_OK_AND_ASSIGN(
      const Tensor none,
      Tensor::Wrap(nullptr, DType::kFloat32, {3, 0}, {.strides = {1, 1}}));
  EXPECT_EQ(none.ToString(), "float32[3, 0]");
  EXPECT_OK(none.Slice(0, 0));
  EXPECT_THAT(Tensor::Wrap(nullptr, DType::kFloat32, {3}), IsRefused("null"));
}

TEST(TensorTest, WrapRefusesStridesThatAreNotContiguous) {
  float data[24];
  const auto wrap = [&](absl::Span<const int64_t> shape,
                        absl::Span<const int64_t> strides) {
    return Tensor::Wrap(data, DType::kFloat32, shape, {.strides = strides});
  };
  EXPECT_OK(wrap({2, 3, 4}, {12, 4, 1}));
  EXPECT_OK(wrap({3, 1, 4}, {4, 77, 1}));
  EXPECT_THAT(wrap({3, 4}, {1, 3}),
              IsRefused("float32[3, 4] has strides [1, 3], so it is not"));
  EXPECT_THAT(wrap({3, 4}, {8, 1}), IsRefused("not contiguous"));
  EXPECT_THAT(wrap({3, 4}, {0, 1}), IsRefused("not contiguous"));
  EXPECT_THAT(wrap({4}, {-1}), IsRefused("not contiguous"));
  EXPECT_THAT(wrap({3, 4}, {1}), IsRefused("one for each dimension"));
}

TEST(TensorTest, ASliceKeepsTheOwnerAlive) {
  auto memory = std::make_shared<std::vector<int32_t>>(6);
  const std::weak_ptr<void> watcher = memory;
  int32_t* const data = memory->data();
  Tensor tensor =
      Tensor::Wrap(data, DType::kInt32, {2, 3}, {.owner = std::move(memory)})
          .value();
  tensor = tensor.Slice(1, 4).value();
  EXPECT_FALSE(watcher.expired());
  tensor = Tensor();
  EXPECT_TRUE(watcher.expired());
}

TEST(TensorTest, SlicesFlatElements) {
  int32_t data[] = {10, 11, 12, 13, 14, 15};
  ASSERT_OK_AND_ASSIGN(
      const Tensor matrix,
      Tensor::Wrap(data, DType::kInt32, {2, 3}, {.read_only = true}));
  ASSERT_OK_AND_ASSIGN(const Tensor slice, matrix.Slice(2, 3));
  EXPECT_EQ(slice.ToString(), "int32[3]");
  EXPECT_TRUE(slice.read_only());
  EXPECT_THAT(slice.AsSpan<const int32_t>().value(), ElementsAre(12, 13, 14));

  EXPECT_OK(matrix.Slice(6, 0));
  const int64_t outside[][2] = {{-1, 1}, {0, -1},   {7, 0},
                                {4, 3},  {1, kMax}, {kMax, kMax}};
  for (const auto& [offset, count] : outside) {
    EXPECT_THAT(matrix.Slice(offset, count),
                FailsWith(absl::StatusCode::kOutOfRange, "int32[2, 3]"));
  }
}

TEST(TensorTest, AsSpanRefusesUnsafeAccess) {
  float values[2] = {};
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
  tensor.AsSpan<float>().value()[1] = 7;
  EXPECT_EQ(values[1], 7);

  EXPECT_THAT(tensor.AsSpan<int32_t>(), IsRefused("types differ"));
  EXPECT_THAT(Tensor::Borrow(absl::MakeConstSpan(values)).AsSpan<float>(),
              IsRefused("read-only"));
  void* const unaligned = static_cast<char*>(tensor.data()) + 1;
  EXPECT_THAT(Tensor::Borrow(unaligned, DType::kFloat32, 1).AsSpan<float>(),
              IsRefused("not aligned"));
}

TEST(TensorTest, RemembersItsAccelerator) {
  Device& accelerator = testing::fake::Gpu();
  ASSERT_OK_AND_ASSIGN(const Tensor tensor,
                       Tensor::Empty(DType::kFloat32, {4}, accelerator));
  EXPECT_FALSE(tensor.on_host());
  EXPECT_EQ(tensor.ToString(), "float32[4] on cuda:0");
  EXPECT_EQ(&tensor.Slice(1, 2).value().device(), &accelerator);
  EXPECT_THAT(tensor.AsSpan<float>(), IsRefused("copy it to the host"));
}

}  // namespace
}  // namespace weft
