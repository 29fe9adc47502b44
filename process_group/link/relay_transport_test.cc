#include "weft/process_group/link/relay_transport.h"

#include <array>
#include <cstddef>
#include <memory>
#include <utility>
#include <vector>

#include "weft/base/testing.h"
#include "weft/process_group/link/protocol.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/testing/harness/test_ranks.h"
#include "weft/testing/harness/threads.h"

namespace weft::relay {
namespace {

using ::weft::testing::Eventually;
using ::weft::testing::FailsWith;

const auto kAll = [](const Transport::Header&) { return true; };

class RelayTransportTest : public ::testing::Test {
 protected:
  RelayTransportTest() {
    testing::RunRanks(3, [&](const Rendezvous& ranks) {
      ranks_[ranks.rank()] =
          Connect(ranks, relay_->endpoint(), "secret").value();
    });
  }

  // Sends from rank 0 until there is no room though the relay has it all.
  // Returns how many bytes that was.
  size_t Fill(int peer) {
    size_t total = 0;
    while (total <= kMaxPairWindow) {
      auto sent = ranks_[0]->Send(peer, {}, data_);
      if (!sent && Eventually([&] { return ranks_[0]->Flush(peer, kAll); })) {
        sent = ranks_[0]->Send(peer, {}, data_);
      }
      if (!sent) break;
      total += *sent;
    }
    return total;
  }

  // Whether `rank` gets exactly this many bytes.
  bool Receives(int rank, size_t bytes) {
    size_t total = 0;
    return Eventually([&] {
      for (size_t before = -1; std::exchange(before, total) != total;) {
        EXPECT_OK(ranks_[rank]->Poll(
            [&](int, const Transport::Header&, Bytes payload) {
              total += payload.size();
            }));
      }
      return total == bytes;
    });
  }

  const std::vector<std::byte> data_ = std::vector<std::byte>(1 << 20);
  std::unique_ptr<RelayServer> relay_ =
      RelayServer::Start({.token = "secret"}).value();
  std::array<std::shared_ptr<Transport>, 3> ranks_;
};

TEST_F(RelayTransportTest, APeerThatDoesNotPollTakesOnlyItsOwnRoom) {
  const size_t held = Fill(1);
  EXPECT_GE(held, ranks_[0]->window(1));
  EXPECT_LE(held, kMaxPairWindow);
  EXPECT_EQ(Fill(2), held);
  EXPECT_TRUE(Receives(2, held));
  EXPECT_TRUE(
      Eventually([&] { return ranks_[0]->Send(2, {}, data_).has_value(); }));
  EXPECT_FALSE(ranks_[0]->Send(1, {}, data_));
  EXPECT_TRUE(Receives(1, held));
}

TEST_F(RelayTransportTest, WhatIsFlushedOutlivesItsSender) {
  const size_t sent = Fill(1);
  ranks_[0].reset();
  EXPECT_TRUE(Receives(1, sent));
}

TEST_F(RelayTransportTest, ADeadPeerDisturbsNobody) {
  Fill(1);
  ranks_[1].reset();
  const size_t sent = Fill(2);
  EXPECT_GE(sent, ranks_[0]->window(1));
  EXPECT_TRUE(Receives(2, sent));
  EXPECT_TRUE(Receives(0, 0));
}

TEST_F(RelayTransportTest, SaysThatTheRelayIsLost) {
  const Endpoint endpoint = relay_->endpoint();
  relay_.reset();
  absl::Status status;
  EXPECT_TRUE(Eventually([&] {
    status = ranks_[0]->Poll([](int, const Transport::Header&, Bytes) {});
    return !status.ok();
  }));
  EXPECT_THAT(status, FailsWith(absl::StatusCode::kUnavailable,
                                "lost the relay at " + endpoint.ToString()));
}

}  // namespace
}  // namespace weft::relay
