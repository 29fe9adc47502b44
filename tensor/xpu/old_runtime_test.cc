// The device, compiled against a header with neither xpu_memcpy_async nor
// xpu_event_query.

#include <string>

#include "weft/base/testing.h"
#include "weft/tensor/xpu/device.h"

namespace weft::xpu {
namespace {

TEST(OldRuntime, CopiesKeepTheirOrderAndEventsAreReached) {
  ASSERT_OK_AND_ASSIGN(Device* const device, Devices().Get(0));
  ASSERT_OK_AND_ASSIGN(const auto stream, device->NewStream());
  ASSERT_OK_AND_ASSIGN(const auto memory, device->Allocate(8));
  auto* const remote = static_cast<char*>(memory.get());
  std::string back(8, '?');
  ASSERT_OK(stream->Copy("weft", remote, 4));
  ASSERT_OK(stream->Copy(remote, remote + 4, 4));
  ASSERT_OK_AND_ASSIGN(const auto copied, stream->Record());
  EXPECT_TRUE(copied->Reached().value());
  ASSERT_OK(device->Copy(remote, back.data(), back.size()));
  EXPECT_EQ(back, "weftweft");
}

}  // namespace
}  // namespace weft::xpu
