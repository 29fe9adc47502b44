#include "weft/tensor/staged_copy.h"

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/tensor/test_bytes.h"
#include "weft/testing/fakes/gpu.h"

namespace weft {
namespace {

using ::weft::testing::FailsWith;
using ::weft::testing::RandomBytes;
namespace fake = ::weft::testing::fake;
using enum StagedCopier::Direction;

constexpr absl::Duration kLong = absl::Minutes(1);
constexpr size_t kBuffer = 100;

class StagedCopyTest : public ::testing::Test {
 protected:
  // Sends bytes to the device and back, each way blocking or queued. Sizes lie
  // at and around whole numbers of buffers, up to three times round the ring.
  void RoundTrips(uint32_t seed, int trials) {
    std::mt19937 random(seed);
    const std::unique_ptr<Stream> stream = device_.NewStream().value();
    const auto copy = [&](auto direction, const void* from, void* to,
                          size_t bytes) {
      if (random() % 2) return copier_.Copy(direction, from, to, bytes);
      WEFT_RETURN_IF_ERROR(
          copier_.Enqueue(direction, from, to, bytes, *stream));
      return stream->Synchronize(kLong);
    };
    for (int trial = 0; trial < trials; ++trial) {
      const size_t bytes = (1 + random() % 12) * kBuffer - 1 + random() % 3;
      SCOPED_TRACE(::testing::Message() << "seed " << seed << ", " << bytes);
      const std::string content = RandomBytes(bytes, random());
      const auto remote =
          pool_->Take(BufferPool::Memory::kDevice, bytes).value();
      ASSERT_OK(copy(kToDevice, content.data(), remote.get(), bytes));
      std::string back(bytes, '#');
      ASSERT_OK(device_.Copy(remote.get(), back.data(), bytes));
      ASSERT_EQ(back, content);

      back.assign(bytes + 2, '#');
      ASSERT_OK(copy(kToHost, remote.get(), &back[1], bytes));
      ASSERT_EQ(back, "#" + content + "#");
    }
  }

  // Holds `stream` up until `gate_` is set.
  void Hold(Stream& stream) {
    EXPECT_OK(fake::Launch(stream, [opened = opened_] {
      opened.wait();
      return absl::OkStatus();
    }));
  }

  Device& device_ = fake::Gpu();
  const std::shared_ptr<BufferPool> pool_ = BufferPool::Of(device_);
  ParallelCopier host_copier_{1};
  StagedCopier copier_{
      device_,
      host_copier_,
      {.buffer_bytes = kBuffer, .blocking_rings = 1, .queued_rings = 2}};

  const std::string content_ = RandomBytes(10 * kBuffer + 1, 1);
  const size_t size_ = content_.size();
  std::string back_ = std::string(size_, '#');
  const std::shared_ptr<void> remote_ = device_.Allocate(size_).value();
  const std::unique_ptr<Stream> stream_ = device_.NewStream().value();
  std::promise<void> gate_;
  const std::shared_future<void> opened_ = gate_.get_future();
};

TEST_F(StagedCopyTest, CopiesExactlyTheBytesAskedFor) {
  EXPECT_OK(copier_.Copy(kToDevice, nullptr, nullptr, 0));
  EXPECT_OK(copier_.Enqueue(kToHost, nullptr, nullptr, 0, *stream_));
  RoundTrips(1, 200);
}

TEST_F(StagedCopyTest, MoreThreadsThanRingsTakeTurns) {
  std::vector<std::jthread> threads;
  for (const uint32_t seed : {2, 3, 4, 5, 6}) {
    threads.emplace_back([this, seed] { RoundTrips(seed, 40); });
  }
}

TEST_F(StagedCopyTest, TheHostsMemoryIsTouchedInTheStreamsOrder) {
  std::string source(size_, '#');
  Hold(*stream_);
  ASSERT_OK(copier_.Enqueue(kToDevice, source.data(), remote_.get(), size_,
                            *stream_));
  ASSERT_OK(
      copier_.Enqueue(kToHost, remote_.get(), back_.data(), size_, *stream_));
  // Long enough for a fake stream to run whatever is not held back.
  absl::SleepFor(absl::Milliseconds(300));
  content_.copy(source.data(), size_);
  gate_.set_value();
  ASSERT_OK(stream_->Synchronize(kLong));
  EXPECT_EQ(back_, content_);
}

TEST_F(StagedCopyTest, AStuckStreamHoldsUpNoOther) {
  const auto stuck = device_.Allocate(size_).value();
  Hold(*stream_);
  // More copies than there are rings, and none blocks.
  for (int i = 0; i < 3; ++i) {
    ASSERT_OK(copier_.Enqueue(kToDevice, content_.data(), stuck.get(), size_,
                              *stream_));
  }
  RoundTrips(7, 5);

  // With every ring taken, a queued copy is done on the spot, but still in
  // order.
  const std::unique_ptr<Stream> second = device_.NewStream().value();
  const auto also_stuck = device_.Allocate(size_).value();
  Hold(*second);
  ASSERT_OK(copier_.Enqueue(kToDevice, content_.data(), also_stuck.get(), size_,
                            *second));
  Stream& third = device_.default_stream();
  ASSERT_OK(third.Copy(content_.data(), remote_.get(), size_));
  EXPECT_OK(
      copier_.Enqueue(kToHost, remote_.get(), back_.data(), size_, third));
  EXPECT_EQ(back_, content_);

  gate_.set_value();
  EXPECT_OK(stream_->Synchronize(kLong));
  EXPECT_OK(second->Synchronize(kLong));
}

TEST_F(StagedCopyTest, ReportsTheDevicesError) {
  const auto small = device_.Allocate(size_ - 2).value();
  const auto refused =
      FailsWith(absl::StatusCode::kInvalidArgument, "cuMemcpyAsync failed");
  EXPECT_THAT(copier_.Copy(kToHost, small.get(), back_.data(), size_), refused);
  EXPECT_THAT(
      copier_.Enqueue(kToDevice, content_.data(), small.get(), size_, *stream_),
      refused);
  EXPECT_OK(stream_->Synchronize(kLong));
  RoundTrips(8, 5);

  // A fault ends a GPU's use for the whole process, so this takes another.
  Device& lost = fake::Gpu(1);
  StagedCopier copier(lost, host_copier_);
  const auto remote = lost.Allocate(size_).value();
  Stream& stream = lost.default_stream();
  fake::Gate gate(stream);
  ASSERT_OK(
      fake::Launch(stream, [] { return absl::InternalError("a fault"); }));
  ASSERT_OK(
      copier.Enqueue(kToDevice, content_.data(), remote.get(), size_, stream));
  ASSERT_OK_AND_ASSIGN(const auto end, stream.Record());
  gate.Open();
  const auto faulted = FailsWith(absl::StatusCode::kInternal, "lost the GPU");
  EXPECT_THAT(end->Wait(kLong), faulted);
  EXPECT_THAT(copier.Copy(kToHost, remote.get(), back_.data(), size_), faulted);
}

}  // namespace
}  // namespace weft
