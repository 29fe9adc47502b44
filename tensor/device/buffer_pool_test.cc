#include "weft/tensor/device/buffer_pool.h"

#include <memory>

#include "weft/base/testing.h"
#include "weft/tensor/device/staging_buffer.h"
#include "weft/testing/fakes/gpu.h"

namespace weft::testing {
namespace {

using enum BufferPool::Memory;

constexpr size_t kSize = 1 << 20;

// The fake never gives an address twice.
class BufferPoolTest : public ::testing::Test {
 protected:
  BufferPoolTest() { pool_->Trim(); }

  std::shared_ptr<void> TakeFor(size_t bytes) {
    return pool_->TakeFor(device_.default_stream(), bytes).value();
  }

  Device& device_ = fake::Gpu();
  const std::shared_ptr<BufferPool> pool_ = BufferPool::Of(device_);
};

TEST_F(BufferPoolTest, ReusesABlockOnlyOnceItIsDroppedAndOnItsStream) {
  std::shared_ptr<void> held = TakeFor(kSize);
  const void* const first = held.get();
  EXPECT_NE(TakeFor(kSize * 9 / 10).get(), first);
  pool_->Trim();
  held = nullptr;
  EXPECT_NE(pool_->TakeFor(**device_.NewStream(), kSize)->get(), first);
  EXPECT_NE(pool_->Take(kDevice, kSize + 1)->get(), first);
  EXPECT_NE(TakeFor(kSize / 4).get(), first);
  EXPECT_EQ(TakeFor(kSize * 11 / 10).get(), first);
  EXPECT_EQ(TakeFor(0), nullptr);
}

TEST_F(BufferPoolTest, DropsTheBlocksThatAStreamsSizesOutgrow) {
  for (size_t size = kSize; size < 8 * kSize; size += kSize / 16) TakeFor(size);
  EXPECT_LE(fake::AllocatedBytes(device_), 9 * kSize);
  pool_->Trim();
  EXPECT_EQ(fake::AllocatedBytes(device_), 0);
}

TEST_F(BufferPoolTest, TrimmingTheStreamsSparesWhatAnyStreamCanUse) {
  const void* const staging = pool_->Take(kDevice, kSize)->get();
  TakeFor(kSize);
  pool_->TrimStreams();
  EXPECT_EQ(fake::AllocatedBytes(device_), kSize);
  EXPECT_EQ(pool_->Take(kDevice, kSize)->get(), staging);
}

// Freeing would wait for the gate.
TEST_F(BufferPoolTest, StagingNeverFreesAndTakesBoundedMemory) {
  const fake::Gate gate(device_.default_stream());
  for (size_t size = 1; size <= 8 * kSize; size += kSize / 16) {
    ASSERT_OK_AND_ASSIGN(const StagingBuffer buffer,
                         StagingBuffer::Take(device_, size));
    EXPECT_EQ(buffer.bytes().size(), size);
    EXPECT_EQ(fake::KindOf(&buffer.bytes().back()), fake::Memory::kPinned);
  }
  EXPECT_LE(fake::AllocatedBytes(device_, fake::Memory::kPinned), 16 * kSize);
}

TEST_F(BufferPoolTest, LendsAStreamToOneUserAtATime) {
  std::shared_ptr<Stream> first = pool_->TakeStream().value();
  const void* const handle = first->native_handle();
  const std::shared_ptr<Stream> second = pool_->TakeStream().value();
  EXPECT_NE(second->native_handle(), handle);
  first = nullptr;
  EXPECT_EQ(pool_->TakeStream().value()->native_handle(), handle);
}

TEST_F(BufferPoolTest, EachAcceleratorHasOneAndTheHostMany) {
  EXPECT_EQ(BufferPool::Of(device_), pool_);
  EXPECT_NE(BufferPool::Of(fake::Gpu(1)), pool_);
  std::shared_ptr<BufferPool> host = BufferPool::Of(Device::Host());
  EXPECT_NE(BufferPool::Of(Device::Host()), host);

  // A block may outlive its pool.
  const std::shared_ptr<void> held = host->Take(kDevice, kSize).value();
  const std::weak_ptr<BufferPool> watched = std::exchange(host, nullptr);
  EXPECT_TRUE(watched.expired());
  static_cast<char*>(held.get())[kSize - 1] = 1;
}

TEST_F(BufferPoolTest, FreesWhatIsIdleBeforeItRunsOut) {
  TakeFor(kSize);
  EXPECT_THAT(pool_->Take(kDevice, size_t{1} << 42),
              FailsWith(absl::StatusCode::kResourceExhausted, "4398046511104"));
  EXPECT_EQ(fake::AllocatedBytes(device_), 0);
}

}  // namespace
}  // namespace weft::testing
