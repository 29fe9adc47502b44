#include <csignal>
#include <list>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/net/connection.h"
#include "weft/process_group/link/protocol.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/test_process.h"

namespace weft {
namespace {

using ::testing::HasSubstr;
using ::weft::testing::TestProcess;

class WeftRelayTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(testing::Eventually([&] {
      return relay_.out().ends_with('\n');
    })) << relay_.err();
    ASSERT_OK_AND_ASSIGN(endpoint_,
                         Endpoint::Parse(absl::StripPrefix(
                             relay_.out(), "weft_relay: listening on ")));
  }

  std::unique_ptr<net::Connection> Seat(uint32_t rank) {
    auto connection = net::Connection::Open(relay::kProtocol, endpoint_,
                                            "secret", absl::Minutes(1))
                          .value();
    EXPECT_OK(connection->Send(WireWriter().U8(relay::kJoin).U32(rank).view(),
                               Never()));
    EXPECT_OK(connection->Receive(Never()));
    return connection;
  }

  // Returns the relay's exit code. Every rank must say that it has gone.
  int EndUnderAJob(int signal) {
    std::list<TestProcess> ranks;
    for (int rank = 0; rank < 3; ++rank) {
      ranks.emplace_back(std::vector<std::string>{
          "WEFT_TOKEN=secret", "WEFT_RELAY=" + endpoint_.ToString(),
          "WEFT_WORLD_SIZE=3", absl::StrCat("WEFT_RANK=", rank),
          absl::StrCat("WEFT_CLUSTER=", rank / 2), "tools/weft_bench", "-b",
          "8M", "-n", "1000000"});
    }
    EXPECT_TRUE(
        testing::Eventually([&] { return !ranks.front().out().empty(); }));
    relay_.Signal(signal);
    for (TestProcess& rank : ranks) {
      EXPECT_EQ(rank.Wait(), 1);
      EXPECT_THAT(rank.err(),
                  HasSubstr("lost the relay at " + endpoint_.ToString()));
    }
    return relay_.Wait();
  }

  TestProcess relay_{
      {"WEFT_TOKEN=secret", "tools/weft_relay", "--listen", "127.0.0.1:0"}};
  Endpoint endpoint_;
};

TEST_F(WeftRelayTest, StaysSmallWhileAGibibyteWaitsForAStalledReceiver) {
  constexpr size_t kFrames = (size_t{1} << 30) / relay::kMaxFrameData + 1;
  constexpr uint32_t kCost = relay::Cost(relay::kMaxFrameData);
  const auto sender = Seat(0);
  const auto receiver = Seat(1);
  const std::jthread sending([&] {
    const std::string data(relay::kMaxFrameData - sizeof(uint32_t), 'x');
    for (uint32_t i = 0; i < kFrames; ++i) {
      if (i >= relay::kMaxPairWindow / kCost) {
        ASSERT_OK(sender->Receive(DeadlineAfter(absl::Minutes(1))));  // Credit.
      }
      ASSERT_OK(sender->Send(
          WireWriter().Write(relay::kFrame, 0, 1, i).Raw(data).view(),
          Never()));
    }
  });
  absl::SleepFor(absl::Seconds(2));

  // The relay still serves others, and then delivers everything in order.
  Seat(2);
  for (uint32_t i = 0; i < kFrames; ++i) {
    WireReader frame(
        receiver->Receive(DeadlineAfter(absl::Minutes(1))).value());
    frame.Raw(9);
    ASSERT_EQ(frame.U32(), i);
    ASSERT_OK(receiver->Send(WireEncode(relay::kCredit, 1, 0, kCost), Never()));
  }
  const int64_t peak = testing::PeakResidentBytes(relay_.pid());
  EXPECT_LT(peak, 64 << 20);
  RecordProperty("peak_kib", peak >> 10);
}

TEST_F(WeftRelayTest, StaysSmallIfASenderIgnoresItsWindow) {
  const auto sender = Seat(0);
  const auto receiver = Seat(1);
  const std::string frame =
      WireEncode(relay::kFrame, 0, 1) + std::string(relay::kMaxFrameData, 'x');
  for (size_t sent = 0; sender->Send(frame, Never()).ok();
       sent += frame.size()) {
    ASSERT_LT(sent, size_t{1} << 30);
  }
  EXPECT_LT(testing::PeakResidentBytes(relay_.pid()), 64 << 20);
  Seat(2);
}

TEST_F(WeftRelayTest, StopsCleanlyOnSigterm) {
  EXPECT_EQ(EndUnderAJob(SIGTERM), 0);
}

TEST_F(WeftRelayTest, IsReportedIfKilled) {
  EXPECT_EQ(EndUnderAJob(SIGKILL), -SIGKILL);
}

TEST(WeftRelay, NeedsAnAddressAndAToken) {
  TestProcess no_address({"WEFT_TOKEN=secret", "tools/weft_relay"});
  no_address.ExpectExit(2, "--listen");
  TestProcess no_token(
      {"WEFT_TOKEN= ", "tools/weft_relay", "--listen", "127.0.0.1:0"});
  no_token.ExpectExit(2, "WEFT_TOKEN");
}

TEST(WeftRun, ServesARelay) {
  TestProcess run({"tools/weft_run", "--clusters", "2,1", "--relay", "--",
                   "tools/weft_bench", "-e", "1K"});
  EXPECT_EQ(run.Wait(), 0) << run.err();
  EXPECT_THAT(run.out(), HasSubstr("heter(shm, relay)"));
}

}  // namespace
}  // namespace weft
