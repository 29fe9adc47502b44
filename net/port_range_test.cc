#include "weft/net/port_range.h"

#include "weft/base/testing.h"
#include "weft/net/socket.h"
#include "weft/net/test_sockets.h"

namespace weft {
namespace {

using testing::FailsWith;

TEST(PortRange, ParsesAndPrints) {
  for (const char* text : {"29600-29700", " 29600 - 29700 ", "29600:29700"}) {
    EXPECT_EQ(PortRange::Parse(text).value().ToString(), "29600-29700");
  }
  EXPECT_EQ(PortRange::Parse("65535").value(), (PortRange{65535, 65535}));
  for (const char* text :
       {"", "-", "0-9", "9-", "9-8", "1-65536", "1-2-3", "1,2"}) {
    EXPECT_THAT(PortRange::Parse(text),
                FailsWith(absl::StatusCode::kInvalidArgument, "29600-29700"))
        << text;
  }
}

TEST(PortRange, AListenerTakesAFreePortOfItOrSaysThatThereIsNone) {
  const testing::ReservedPort reserved;
  const uint16_t port = reserved.endpoint().port;
  const auto listen = [&] {
    return net::Socket::Listen(testing::AddressOf({"127.0.0.1", 0}),
                               PortRange{port, port});
  };
  for (int round = 0; round < 2; ++round) {
    ASSERT_OK_AND_ASSIGN(const net::Socket first, listen());
    EXPECT_EQ(first.local_endpoint().port, port);
    EXPECT_THAT(listen(), FailsWith(absl::StatusCode::kResourceExhausted,
                                    "every port of WEFT_PORTS"));
  }
}

}  // namespace
}  // namespace weft
