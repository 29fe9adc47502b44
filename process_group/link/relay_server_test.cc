#include "weft/process_group/link/relay_server.h"

#include <string>

#include "absl/time/time.h"
#include "weft/base/testing.h"
#include "weft/net/connection.h"
#include "weft/net/test_sockets.h"
#include "weft/net/wire.h"
#include "weft/process_group/link/protocol.h"

namespace weft::relay {
namespace {

using net::Connection;
using net::WireWriter;
using ::weft::testing::FailsWith;
using ::weft::testing::kPatience;
using ::weft::testing::Patiently;
using enum absl::StatusCode;

std::string Join(uint32_t rank, std::string_view room) {
  return WireWriter().U8(kJoin).U32(rank).Raw(room).Take();
}

std::string Forward(uint32_t peer, std::string_view frame) {
  return WireWriter().U8(kForward).U32(peer).Raw(frame).Take();
}

class RelayServerTest : public ::testing::Test {
 protected:
  std::unique_ptr<Connection> Dial(absl::Duration patience = kPatience) {
    return Connection::Open(kProtocol, relay_->endpoint(), "secret", kPatience,
                            patience)
        .value();
  }

  std::unique_ptr<Connection> Seat(uint32_t rank,
                                   std::string_view room = "room",
                                   absl::Duration patience = kPatience) {
    std::unique_ptr<Connection> connection = Dial(patience);
    EXPECT_OK(connection->Send(Join(rank, room), Patiently()));
    EXPECT_OK(connection->Receive(Patiently()));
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
      Connection::Open(kProtocol, relay_->endpoint(), "guess", kPatience),
      FailsWith(kPermissionDenied, "the token is wrong"));
  EXPECT_THAT(
      Connection::Open({"relay", 99}, relay_->endpoint(), "secret", kPatience),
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
    ASSERT_OK(rogue->Send(message, Patiently()));
    EXPECT_EQ(rogue->Receive(Patiently()).status().code(), kUnavailable);
  }
  const net::Socket stranger = testing::ConnectTo(relay_->endpoint());
  ASSERT_OK(stranger.WriteAll("GET /health HTTP/1.1\r\n\r\n", Patiently()));
  EXPECT_TRUE(testing::IsDropped(stranger));

  ASSERT_OK(other_one->Send(Forward(1, "elsewhere"), Patiently()));
  EXPECT_EQ(other_one->Receive(Patiently()).value(), Forward(1, "elsewhere"));
  ASSERT_OK(zero->Send(Forward(7, "to nobody"), Patiently()));
  ASSERT_OK(zero->Send(Forward(1, "hello"), Patiently()));
  EXPECT_EQ(one->Receive(Patiently()).value(), Forward(0, "hello"));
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
  ASSERT_OK(sender->Send(WireWriter().U8(kFlush).view(), Patiently()));
  EXPECT_OK(sender->Receive(Patiently()));
}

TEST_F(RelayServerTest, DropsAReceiverThatNeverReadsAndNotThoseItHoldsUp) {
  const auto sender = Seat(0, "room", absl::Seconds(3));
  const auto deaf = Seat(1, "room", absl::Seconds(5));
  const auto idle = Seat(2, "room", absl::Seconds(1));
  const std::string frame = Forward(1, std::string(kMaxFrameData, 'x'));
  for (int i = 0; i < 500; ++i) ASSERT_OK(sender->Send(frame, Patiently()));
  ASSERT_OK(sender->Send(Forward(2, "at last"), Patiently()));
  EXPECT_EQ(idle->Receive(Patiently()).value_or(""), Forward(0, "at last"));
  absl::Status status;
  while (status.ok()) status = deaf->Receive(Patiently()).status();
  EXPECT_EQ(status.code(), kUnavailable);
}

}  // namespace
}  // namespace weft::relay
