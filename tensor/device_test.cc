#include "weft/tensor/device.h"

#include <cstdint>
#include <cstring>
#include <string>

#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/testing/fakes/gpu.h"

namespace weft {
namespace {

using ::weft::testing::FailsWith;
namespace fake = ::weft::testing::fake;

TEST(HostDeviceTest, AllocatesAlignedMemory) {
  for (const auto allocate : {&Device::Allocate, &Device::AllocatePinned}) {
    for (const size_t bytes : {1, 65, 1 << 20}) {
      ASSERT_OK_AND_ASSIGN(const auto memory,
                           (Device::Host().*allocate)(bytes));
      EXPECT_EQ(reinterpret_cast<uintptr_t>(memory.get()) % 64, 0u);
      std::memset(memory.get(), 1, bytes);
    }
    EXPECT_EQ((Device::Host().*allocate)(0).value(), nullptr);
  }
}

TEST(HostDeviceTest, ReportsExhaustion) {
  EXPECT_THAT(Device::Host().Allocate(size_t{1} << 62),
              FailsWith(absl::StatusCode::kResourceExhausted,
                        "4611686018427387904 bytes on the host"));
}

TEST(HostDeviceTest, CopiesNothingBetweenNullPointers) {
  EXPECT_OK(Device::Host().Copy(nullptr, nullptr, 0));
}

TEST(HostDeviceTest, StreamsRunAtOnce) {
  ASSERT_OK_AND_ASSIGN(const auto stream, Device::Host().NewStream());
  EXPECT_EQ(&stream->device(), &Device::Host());
  std::string text = "-----";
  ASSERT_OK(stream->Copy("weft", text.data(), 4));
  EXPECT_EQ(text, "weft-");

  ASSERT_OK_AND_ASSIGN(const auto event, stream->Record());
  EXPECT_TRUE(event->Reached().value());
  EXPECT_OK(stream->WaitFor(*event));
  EXPECT_OK(stream->Synchronize(absl::ZeroDuration()));
}

TEST(HostDeviceTest, StreamsDoNotPretendToWaitForAnAccelerator) {
  Device& accelerator = fake::Gpu();
  ASSERT_OK_AND_ASSIGN(const auto busy, accelerator.NewStream());
  const fake::Gate gate(*busy);
  ASSERT_OK_AND_ASSIGN(const auto pending, busy->Record());

  ASSERT_OK_AND_ASSIGN(const auto stream, Device::Host().NewStream());
  EXPECT_THAT(stream->WaitFor(*pending),
              FailsWith(absl::StatusCode::kInvalidArgument, "call Wait()"));
}

}  // namespace
}  // namespace weft
