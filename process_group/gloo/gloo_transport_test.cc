#include "weft/process_group/gloo/gloo_transport.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <latch>
#include <memory>
#include <thread>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/functional/function_ref.h"
#include "gloo/transport/tcp/device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/process_group/gloo/calls.h"
#include "weft/process_group/gloo/pair.h"

namespace weft::gloo {
namespace {

using Data = std::vector<std::byte>;
using std::chrono::steady_clock;

constexpr int kRanks = 3;

Data Pattern(size_t size) {
  Data data(size);
  for (size_t i = 0; i < size; ++i) data[i] = std::byte((i + size) % 251);
  return data;
}

bool Eventually(absl::FunctionRef<bool()> done) {
  const auto deadline = steady_clock::now() + std::chrono::seconds(20);
  while (!done()) {
    if (steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

const auto kAll = [](const Transport::Header&) { return true; };

class GlooTransportTest : public ::testing::Test {
 protected:
  void SetUp() override {
    // The I/O threads inherit the mask.
    const SigpipeGuard guard;
    std::array<std::vector<int>, kRanks> peers;
    std::array<std::array<std::vector<char>, kRanks>, kRanks> addresses;
    for (int rank = 0; rank < kRanks; ++rank) {
      const auto device = ::gloo::transport::tcp::CreateDevice(
          ::gloo::transport::tcp::attr("127.0.0.1"));
      contexts_[rank] = device->createContext(rank, kRanks);
      contexts_[rank]->setTimeout(std::chrono::seconds(60));
      for (int peer = 0; peer < kRanks; ++peer) {
        if (peer == rank) continue;
        peers[rank].push_back(peer);
        CreatePair(*device, *contexts_[rank], peer);
        addresses[rank][peer] =
            contexts_[rank]->getPair(peer)->address().bytes();
      }
    }
    std::vector<std::jthread> connecting;
    connecting.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      connecting.emplace_back([&, rank] {
        for (const int peer : peers[rank]) {
          contexts_[rank]->getPair(peer)->connect(addresses[peer][rank]);
        }
      });
    }
    connecting.clear();
    for (int rank = 0; rank < kRanks; ++rank) {
      auto transport = GlooTransport::Start(contexts_[rank], peers[rank]);
      ASSERT_OK(transport.status());
      transports_[rank] = *std::move(transport);
    }
  }

  // Sends as much as there is room for, and returns how much that was.
  size_t Push(int from, int to, Bytes data) {
    size_t sent = 0;
    while (sent < data.size()) {
      const auto taken = transports_[from]->Send(to, {}, data.subspan(sent));
      if (!taken) break;
      sent += *taken;
    }
    return sent;
  }

  void Poll(int rank) {
    EXPECT_OK(transports_[rank]->Poll(
        [&](int peer, const Transport::Header& /*header*/, Bytes payload) {
          Data& data = received_[rank][peer];
          data.insert(data.end(), payload.begin(), payload.end());
        }));
  }

  // Sends `data` from `sent` on, and says whether all of it comes out.
  bool Delivers(int from, int to, const Data& data, size_t sent = 0) {
    Eventually([&] {
      sent += Push(from, to, Bytes(data).subspan(sent));
      Poll(to);
      return received_[to][from].size() >= data.size();
    });
    return std::exchange(received_[to][from], {}) == data;
  }

  bool Flushes(int from, int to) {
    return Eventually([&] { return transports_[from]->Flush(to, kAll); });
  }

  void Leave(int rank) {
    transports_[rank].reset();
    contexts_[rank].reset();
  }

  std::array<std::shared_ptr<Context>, kRanks> contexts_;
  std::array<std::unique_ptr<GlooTransport>, kRanks> transports_;
  std::array<std::array<Data, kRanks>, kRanks> received_;
};

TEST_F(GlooTransportTest, KeepsShortAndLongFramesInOrder) {
  Data all;
  for (size_t size = 4000; size < 4100; ++size) {
    for (const Data& data : {Pattern(size), Pattern(1), Pattern(3 * size)}) {
      ASSERT_EQ(Push(0, 1, data), data.size());
      all.insert(all.end(), data.begin(), data.end());
    }
  }
  EXPECT_TRUE(Delivers(0, 1, all, all.size()));
}

TEST_F(GlooTransportTest, ARankThatDoesNotPollTakesOnlySoMuch) {
  const Data data = Pattern(20 << 20);
  const size_t sent = Push(0, 1, data);
  ASSERT_TRUE(Flushes(0, 1));
  EXPECT_LE(sent, 4 << 20);
  EXPECT_EQ(Push(0, 1, Bytes(data).subspan(sent)), 0);
  EXPECT_TRUE(Delivers(0, 2, data));
  EXPECT_TRUE(Delivers(0, 1, data, sent));
}

TEST_F(GlooTransportTest, FlushedFramesOutliveTheirSender) {
  const Data data = Pattern(1 << 20);
  ASSERT_EQ(Push(1, 0, data), data.size());
  ASSERT_TRUE(Flushes(1, 0));
  Leave(1);
  EXPECT_TRUE(Delivers(1, 0, data, data.size()));

  EXPECT_EQ(Push(0, 1, data), data.size());
  EXPECT_FALSE(transports_[0]->Flush(1, kAll));
  EXPECT_TRUE(Delivers(0, 2, data));
  EXPECT_TRUE(Delivers(2, 0, data));
}

// Holds up the I/O thread that calls it.
struct Stopper final : PairObserver {
  void OnReceived(uint64_t /*slot*/, size_t /*count*/) override {
    stopped.count_down();
    resumed.wait();
  }
  void OnLost() override {}

  std::latch stopped{1};
  std::latch resumed{1};
};

TEST_F(GlooTransportTest, APeerThatStopsWithinAFrameHoldsUpNoOther) {
  ASSERT_TRUE(Delivers(1, 0, Pattern(1)));
  ASSERT_TRUE(Flushes(1, 0));
  Stopper stopper;
  Observe(*contexts_[1]->getPair(2), &stopper, {kCollectiveSlot});
  std::array<std::byte, 2> bytes = {};
  const auto in = Wrap(*contexts_[1], BytesOf(bytes[0]));
  const auto out = Wrap(*contexts_[2], BytesOf(bytes[1]));
  in->recv(2, kCollectiveSlot);
  out->send(1, kCollectiveSlot);
  stopper.stopped.wait();

  const Data half_sent = Pattern(100 << 10);
  const Data data = Pattern(20 << 20);
  size_t sent = 0;
  {
    const absl::Cleanup resume = [&] {
      stopper.resumed.count_down();
      Observe(*contexts_[1]->getPair(2), nullptr);
    };
    // This thread writes the packet, but the payload needs the I/O thread.
    ASSERT_EQ(Push(1, 0, half_sent), half_sent.size());
    sent = Push(0, 1, data);
    EXPECT_TRUE(Delivers(2, 0, data));
    EXPECT_TRUE(Delivers(0, 2, data));
    EXPECT_TRUE(received_[0][1].empty());
    EXPECT_FALSE(transports_[0]->Flush(1, kAll));
  }
  EXPECT_TRUE(Delivers(1, 0, half_sent, half_sent.size()));
  EXPECT_TRUE(Delivers(0, 1, data, sent));
}

}  // namespace
}  // namespace weft::gloo
