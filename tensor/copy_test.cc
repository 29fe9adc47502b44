#include "weft/tensor/copy.h"

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/tensor/cnrt/device.h"
#include "weft/testing/fakes/gpu.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::weft::testing::FailsWith;
namespace fake = ::weft::testing::fake;

auto IsRefused(const char* reason) {
  return FailsWith(absl::StatusCode::kInvalidArgument, reason);
}

class CopyTest : public ::testing::Test {
 protected:
  Tensor Part(int64_t offset, int64_t count) {
    return Tensor::Borrow(absl::MakeSpan(values_).subspan(offset, count));
  }

  std::vector<int32_t> values_ = {1, 2, 3, 4, 5};
  Device& accelerator_ = fake::Gpu();
  const Tensor remote_ =
      Tensor::Empty(DType::kInt32, {2, 1}, accelerator_).value();
};

TEST_F(CopyTest, CopiesBetweenNeighbours) {
  ASSERT_OK(Copy(Part(0, 2), Part(2, 2)));
  EXPECT_THAT(values_, ElementsAre(1, 2, 1, 2, 5));
}

TEST_F(CopyTest, TakesEmptyAndIdenticalTensors) {
  EXPECT_OK(Copy(Tensor(), Tensor()));
  // The device would refuse this address, so it cannot have been asked.
  void* const freed = accelerator_.Allocate(4).value().get();
  ASSERT_OK_AND_ASSIGN(
      const Tensor stale,
      Tensor::Wrap(freed, DType::kInt32, {1}, {.device = &accelerator_}));
  EXPECT_OK(Copy(stale, stale));
}

TEST_F(CopyTest, RefusesWithoutWriting) {
  ASSERT_OK_AND_ASSIGN(const auto stream, Device::Host().NewStream());
  const struct {
    Tensor from, to;
    const char* reason;
  } cases[] = {
      {Part(0, 2), Part(2, 3), "int32[2] to int32[3]"},
      {Part(0, 1), Tensor::Borrow(&values_[1], DType::kUint32, 1), "dtype"},
      {Part(0, 1), Tensor::Borrow(absl::MakeConstSpan(&values_[1], 1)),
       "read-only"},
      {Part(0, 3), Part(2, 3), "overlap"},
      {Part(2, 3), Part(0, 3), "overlap"},
  };
  for (const auto& [from, to, reason] : cases) {
    EXPECT_THAT(Copy(from, to), IsRefused(reason));
    EXPECT_THAT(Copy(from, to, *stream), IsRefused(reason));
  }
  EXPECT_THAT(values_, ElementsAre(1, 2, 3, 4, 5));
}

TEST_F(CopyTest, TheAcceleratorCopiesBothWays) {
  ASSERT_OK(Copy(Part(0, 2), remote_));
  ASSERT_OK(Copy(remote_, Part(3, 2)));
  EXPECT_THAT(values_, ElementsAre(1, 2, 3, 1, 2));
}

TEST_F(CopyTest, AStreamCopiesLater) {
  ASSERT_OK_AND_ASSIGN(const auto stream, accelerator_.NewStream());
  fake::Gate gate(*stream);
  ASSERT_OK(Copy(Part(0, 2), remote_, *stream));
  ASSERT_OK(Copy(remote_, Part(3, 2), *stream));
  EXPECT_THAT(values_, ElementsAre(1, 2, 3, 4, 5));
  gate.Open();
  ASSERT_OK(stream->Synchronize(absl::Minutes(1)));
  EXPECT_THAT(values_, ElementsAre(1, 2, 3, 1, 2));
}

TEST_F(CopyTest, RefusesDevicesThatCannotReachEachOther) {
  Device& other = *cnrt::Devices().Get(1).value();
  ASSERT_OK_AND_ASSIGN(const Tensor far,
                       Tensor::Empty(DType::kInt32, {2}, other));
  EXPECT_THAT(Copy(remote_, far), IsRefused("through the host"));
  ASSERT_OK_AND_ASSIGN(const auto stream, other.NewStream());
  EXPECT_THAT(Copy(Part(0, 2), remote_, *stream),
              IsRefused("belongs to mlu:1; use one of cuda:0"));
}

}  // namespace
}  // namespace weft
