#include "weft/process_group/link/relay_server.h"

#include <string>

#include "absl/time/time.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/connection.h"
#include "weft/net/test_sockets.h"
#include "weft/process_group/link/protocol.h"
#include "weft/testing/harness/threads.h"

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

std::string Frame(uint32_t from, uint32_t to, std::string_view frame) {
  return WireWriter().Write(kFrame, from, to).Raw(frame).Take();
}

std::string Credit(uint32_t from, uint32_t to, uint32_t cost) {
  return WireEncode(kCredit, from, to, cost);
}

// Whether the relay has taken all that was sent, and still serves the sender.
bool Flush(Connection& connection) {
  const std::string flush = WireEncode(kFlush, uint64_t{7});
  return connection.Send(flush, TestDeadline()).ok() &&
         connection.Receive(TestDeadline()).value_or("") == flush;
}

void FillWindow(Connection& sender, uint32_t from, uint32_t to) {
  const std::string frame = Frame(from, to, std::string(kMaxFrameData, 'x'));
  for (size_t i = 0; i < kMaxPairWindow / Cost(kMaxFrameData); ++i) {
    ASSERT_OK(sender.Send(frame, TestDeadline()));
  }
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
      FailsWith(kFailedPrecondition, "version 3 of the relay protocol"));
}

TEST_F(RelayServerTest, KeepsRoomsApartAndDropsOnlyThoseWhoMisbehave) {
  const auto zero = Seat(0);
  const auto one = Seat(1);
  const auto other_one = Seat(1, "other room");

  for (const std::string& message :
       {Frame(0, 1, "before joining"), Join(1, "room"), std::string(),
        std::string("\x07")}) {
    const auto rogue = Dial();
    ASSERT_OK(rogue->Send(message, TestDeadline()));
    EXPECT_EQ(rogue->Receive(TestDeadline()).status().code(), kUnavailable);
  }
  uint32_t rank = 2;
  for (const std::string& message :
       {Frame(0, 1, "in another's name"), Credit(3, 1, Cost(0)),
        Credit(4, 1, 0), WireEncode(kFlush)}) {
    const auto rogue = Seat(rank++);
    ASSERT_OK(rogue->Send(message, TestDeadline()));
    EXPECT_EQ(rogue->Receive(TestDeadline()).status().code(), kUnavailable);
  }
  const net::Socket stranger = testing::ConnectTo(relay_->endpoint());
  ASSERT_OK(stranger.WriteAll("GET /health HTTP/1.1\r\n\r\n", TestDeadline()));
  EXPECT_TRUE(testing::IsDropped(stranger));

  ASSERT_OK(other_one->Send(Frame(1, 1, "elsewhere"), TestDeadline()));
  EXPECT_EQ(other_one->Receive(TestDeadline()).value(),
            Frame(1, 1, "elsewhere"));
  ASSERT_OK(zero->Send(Frame(0, 7, "to nobody"), TestDeadline()));
  ASSERT_OK(zero->Send(Frame(0, 1, "hello"), TestDeadline()));
  EXPECT_EQ(one->Receive(TestDeadline()).value(), Frame(0, 1, "hello"));
}

TEST_F(RelayServerTest, AReceiverThatNeverReadsHoldsUpNothingElse) {
  const auto sender = Seat(0);
  auto deaf = Seat(1);
  const auto other = Seat(2);
  FillWindow(*sender, 0, 1);
  ASSERT_OK(sender->Send(Frame(0, 2, "past it"), TestDeadline()));
  EXPECT_EQ(other->Receive(TestDeadline()).value_or(""),
            Frame(0, 2, "past it"));
  deaf.reset();
  EXPECT_TRUE(Flush(*sender));
}

TEST_F(RelayServerTest, DropsASenderThatOverrunsItsWindow) {
  const auto sender = Seat(0);
  const auto receiver = Seat(1);
  const std::string frame = Frame(0, 1, std::string(kMaxFrameData, 'x'));
  const std::string credit = Credit(1, 0, Cost(kMaxFrameData));
  FillWindow(*sender, 0, 1);
  ASSERT_OK(receiver->Receive(TestDeadline()));
  ASSERT_OK(receiver->Send(credit, TestDeadline()));
  ASSERT_EQ(sender->Receive(TestDeadline()).value_or(""), credit);
  ASSERT_OK(sender->Send(frame, TestDeadline()));
  EXPECT_TRUE(Flush(*sender));
  ASSERT_OK(sender->Send(frame, TestDeadline()));
  EXPECT_FALSE(Flush(*sender));
}

TEST_F(RelayServerTest, DropsAReceiverThatNeverReadsAndNobodyElse) {
  const auto sender = Seat(0, "room", absl::Seconds(1));
  const auto deaf = Seat(1, "room", absl::Seconds(2));
  const auto idle = Seat(2, "room", absl::Seconds(1));
  FillWindow(*sender, 0, 1);
  // Its seat is free once it has been dropped.
  ASSERT_TRUE(testing::Eventually([&] {
    const auto next = Dial();
    return next->Send(Join(1, "room"), TestDeadline()).ok() &&
           next->Receive(TestDeadline()).ok();
  }));
  ASSERT_OK(sender->Send(Frame(0, 2, "at last"), TestDeadline()));
  EXPECT_EQ(idle->Receive(TestDeadline()).value_or(""), Frame(0, 2, "at last"));
  absl::Status status;
  while (status.ok()) status = deaf->Receive(TestDeadline()).status();
  EXPECT_EQ(status.code(), kUnavailable);
}

}  // namespace
}  // namespace weft::relay
