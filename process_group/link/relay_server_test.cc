#include "weft/process_group/link/relay_server.h"

#include <string>

#include "absl/time/time.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/connection.h"
#include "weft/net/test_sockets.h"
#include "weft/process_group/link/protocol.h"

namespace weft::relay {
namespace {

using net::Connection;
using ::weft::testing::FailsWith;
using ::weft::testing::kTestTimeout;
using ::weft::testing::TestDeadline;
using enum absl::StatusCode;

std::string Join(uint32_t rank, std::string_view room) {
  return WireWriter().U8(kJoin).U32(rank).Raw(room).Take();
}

std::string Forward(uint32_t peer, std::string_view frame) {
  return WireWriter().U8(kForward).U32(peer).Raw(frame).Take();
}

class RelayServerTest : public ::testing::Test {
 protected:
  std::unique_ptr<Connection> Dial(
      absl::Duration liveness_timeout = kTestTimeout) {
    return Connection::Open(kProtocol, relay_->endpoint(), "secret",
                            kTestTimeout, liveness_timeout)
        .value();
  }

  std::unique_ptr<Connection> Seat(
      uint32_t rank, std::string_view room = "room",
      absl::Duration liveness_timeout = kTestTimeout) {
    std::unique_ptr<Connection> connection = Dial(liveness_timeout);
    EXPECT_OK(connection->Send(Join(rank, room), TestDeadline()));
    EXPECT_OK(connection->Receive(TestDeadline()));
    return connection;
  }

  const std::unique_ptr<RelayServer> relay_ =
      RelayServer::Start({.token = "secret", .stall_timeout = absl::Seconds(1)})
          .value();
};

TEST_F(RelayServerTest, RequiresItsTokenAndItsVersion) {
  EXPECT_THAT(RelayServer::Start({}),
              FailsWith(kInvalidArgument, "needs a token"));
  EXPECT_THAT(
      Connection::Open(kProtocol, relay_->endpoint(), "guess", kTestTimeout),
      FailsWith(kPermissionDenied, "the token is wrong"));
  EXPECT_THAT(
      Connection::Open({"relay", 99}, relay_->endpoint(), "secret",
                       kTestTimeout),
      FailsWith(kFailedPrecondition, "version 2 of the relay protocol"));
}

TEST_F(RelayServerTest, KeepsRoomsApartAndDropsOnlyThoseWhoMisbehave) {
  const auto zero = Seat(0);
  const auto one = Seat(1);
  const auto other_one = Seat(1, "other room");

  for (const std::string& message :
       {Forward(1, "before joining"), Join(1, "room"), std::string(),
        std::string("\x07")}) {
    const auto rogue = Dial();
    ASSERT_OK(rogue->Send(message, TestDeadline()));
    EXPECT_EQ(rogue->Receive(TestDeadline()).status().code(), kUnavailable);
  }
  const net::Socket stranger = testing::ConnectTo(relay_->endpoint());
  ASSERT_OK(stranger.WriteAll("GET /health HTTP/1.1\r\n\r\n", TestDeadline()));
  EXPECT_TRUE(testing::IsDropped(stranger));

  ASSERT_OK(other_one->Send(Forward(1, "elsewhere"), TestDeadline()));
  EXPECT_EQ(other_one->Receive(TestDeadline()).value(),
            Forward(1, "elsewhere"));
  ASSERT_OK(zero->Send(Forward(7, "to nobody"), TestDeadline()));
  ASSERT_OK(zero->Send(Forward(1, "hello"), TestDeadline()));
  EXPECT_EQ(one->Receive(TestDeadline()).value(), Forward(0, "hello"));
}

TEST_F(RelayServerTest, ASenderHeldUpByAReceiverGoesOnWhenThatOneLeaves) {
  const auto sender = Seat(0);
  auto receiver = Seat(1);
  const std::string frame = Forward(1, std::string(kMaxFrameData, 'x'));
  int sent = 0;
  while (sender->Send(frame, DeadlineAfter(absl::Milliseconds(300))).ok()) {
    ASSERT_LT(++sent, 2000) << "the relay took over 100 MiB";
  }
  receiver.reset();
  ASSERT_OK(sender->Send(WireWriter().U8(kFlush).view(), TestDeadline()));
  EXPECT_OK(sender->Receive(TestDeadline()));
}

TEST_F(RelayServerTest, DropsAReceiverThatNeverReadsAndNotThoseItHoldsUp) {
  const auto sender = Seat(0, "room", absl::Seconds(3));
  const auto deaf = Seat(1, "room", absl::Seconds(5));
  const auto idle = Seat(2, "room", absl::Seconds(1));
  const std::string frame = Forward(1, std::string(kMaxFrameData, 'x'));
  for (int i = 0; i < 500; ++i) ASSERT_OK(sender->Send(frame, TestDeadline()));
  ASSERT_OK(sender->Send(Forward(2, "at last"), TestDeadline()));
  EXPECT_EQ(idle->Receive(TestDeadline()).value_or(""), Forward(0, "at last"));
  absl::Status status;
  while (status.ok()) status = deaf->Receive(TestDeadline()).status();
  EXPECT_EQ(status.code(), kUnavailable);
}

}  // namespace
}  // namespace weft::relay
