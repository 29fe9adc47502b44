// Sends and receives over transports that are as awkward as the interface
// allows. The conformance suite has the rest.

#include "weft/process_group/p2p/point_to_point.h"

#include <algorithm>
#include <functional>
#include <latch>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "weft/base/testing.h"
#include "weft/process_group/control_channel.h"
#include "weft/process_group/process_group.h"
#include "weft/testing/fakes/network.h"

namespace weft {
namespace {

using testing::FakeNetwork;
using Data = std::vector<uint8_t>;

void RunGroup(int size, FakeNetwork& network,
              const std::function<void(ProcessGroup&)>& body) {
  std::vector<int> peers(size);
  std::iota(peers.begin(), peers.end(), 0);
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    threads.emplace_back([&, rank] {
      body(*ProcessGroup::Create(
                "test", std::vector<Member>(size),
                std::make_unique<Backend>(network.Connect(rank), rank, peers),
                absl::Minutes(2))
                .value());
    });
  }
}

void RunGroup(int size, testing::NetworkOptions options,
              const std::function<void(ProcessGroup&)>& body) {
  FakeNetwork network(size, options);
  RunGroup(size, network, body);
}

Data Pattern(size_t size, size_t seed) {
  Data data(size);
  for (size_t i = 0; i < size; ++i)
    data[i] = (i * 7 + i / 251 + seed * 13) % 255;
  return data;
}

Tensor View(Data& data) { return Tensor::Borrow(absl::MakeSpan(data)); }

// Every rank draws the same messages, and posts its ends of them at once.
TEST(PointToPoint, RandomMessagesMatchInOrderForEachPeerAndTag) {
  constexpr size_t kLimit = PointToPoint::kEagerLimit;
  constexpr size_t kSizes[] = {0, 1, 999, 5000, kLimit, kLimit + 1, 3 * kLimit};
  for (uint32_t seed = 0; seed < 8; ++seed) {
    const testing::NetworkOptions options = {
        .longest_frame = seed % 2 == 0 ? 4100u : 40000u,
        .frames_in_flight = 1 + seed,
        .wakes = seed % 3 != 0};
    RunGroup(3, options, [&](ProcessGroup& group) {
      struct Posted {
        int peer, tag;
        bool is_send;
        Data expected, data;
      };
      std::vector<Posted> all;
      std::mt19937 random(seed);
      for (size_t i = 0; i < 150; ++i) {
        const int from = static_cast<int>(random() % 3);
        const int to = static_cast<int>(random() % 3);
        const int tag = static_cast<int>(random() % 3);
        const Data data = Pattern(kSizes[random() % std::size(kSizes)], i);
        if (from == group.rank()) all.push_back({to, tag, true, data, data});
        if (to == group.rank()) {
          all.push_back({from, tag, false, data, Data(data.size(), 255)});
        }
      }
      // Some ranks post all of their receives late, and the last tag first.
      if ((seed + group.rank()) % 2 == 0) {
        std::ranges::stable_sort(all, {}, [](const Posted& each) {
          return each.is_send ? -3 : -each.tag;
        });
      }
      std::vector<Work> works;
      for (auto& [peer, tag, is_send, expected, data] : all) {
        const MessageOptions async = {.tag = tag, .async = true};
        works.push_back(is_send ? group.Send(View(data), peer, async)
                                : group.Recv(View(data), peer, async));
      }
      for (size_t i = 0; i < all.size(); ++i) {
        EXPECT_OK(works[i].Wait());
        EXPECT_TRUE(all[i].data == all[i].expected) << seed << ", " << i;
      }
    });
  }
}

TEST(PointToPoint, OnlySoMuchIsDoneBeforeItsReceivesArePosted) {
  constexpr int kMessages = 100;
  RunGroup(2, {}, [&](ProcessGroup& group) {
    Data small = Pattern(PointToPoint::kEagerLimit, 1);
    Data large = Pattern(PointToPoint::kEagerLimit + 1, 2);
    // Twice, since the credit must come back.
    for (int round = 0; round < 2; ++round) {
      std::vector<Work> works;
      if (group.rank() == 0) {
        works.push_back(group.Send(View(large), 1, {.tag = 1, .async = true}));
        EXPECT_OK(group.Send(View(small), 1).Wait());
        for (int i = 1; i < kMessages; ++i) {
          works.push_back(group.Send(View(small), 1, {.async = true}));
        }
        EXPECT_OK(group.Send(Tensor(), 1, {.tag = 2}).Wait());
        EXPECT_FALSE(works.front().IsDone());
        EXPECT_LE(std::ranges::count_if(works, &Work::IsDone), 16);
        EXPECT_OK(group.Barrier().Wait());
      } else {
        EXPECT_OK(group.Recv(Tensor(), 0, {.tag = 2}).Wait());
        EXPECT_OK(group.Barrier().Wait());
        EXPECT_OK(group.Recv(View(large), 0, {.tag = 1}).Wait());
        for (int i = 0; i < kMessages; ++i) {
          Data got(small.size());
          EXPECT_OK(group.Recv(View(got), 0).Wait());
          EXPECT_TRUE(got == small);
        }
      }
      for (const Work& work : works) EXPECT_OK(work.Wait());
      EXPECT_OK(group.Barrier().Wait());
    }
  });
}

TEST(PointToPoint, AsyncMessagesGoOnWithNobodyWaiting) {
  std::latch done(2);
  RunGroup(2, {}, [&](ProcessGroup& group) {
    const Data expected = Pattern(1 << 20, 3);
    Data data = group.rank() == 0 ? expected : Data(expected.size());
    (group.rank() == 0 ? group.Send(View(data), 1, {.async = true})
                       : group.Recv(View(data), 0, {.async = true}))
        .OnDone([&](const absl::Status& status) {
          EXPECT_OK(status);
          done.count_down();
        });
    done.wait();
    EXPECT_TRUE(data == expected);
  });
}

// The progress thread has gone to sleep on the first receive, and the offer for
// the second has come, so no frame is left to wake it.
TEST(PointToPoint, ALateAsyncReceiveIsAcceptedWithNobodyWaiting) {
  std::latch sent(1);
  RunGroup(2, {}, [&](ProcessGroup& group) {
    Data data(1 << 20);
    if (group.rank() == 1) {
      EXPECT_OK(group.Send(View(data), 0).Wait());
      sent.count_down();
      return;
    }
    (void)group.Recv(Tensor(), 1, {.tag = 1, .async = true});
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    const Work work = group.Recv(View(data), 1, {.async = true});
    sent.wait();
    EXPECT_OK(work.Wait());
  });
}

TEST(PointToPoint, ASendThatNeverLeftFails) {
  FakeNetwork network(2, {.frames_in_flight = 0});
  RunGroup(2, network, [&](ProcessGroup& group) {
    if (group.rank() == 1) return;
    Data data(4);
    const Work work = group.Send(View(data), 1, {.async = true});
    network.Cut(0, 1);
    EXPECT_THAT(work.Wait(), testing::FailsWith(absl::StatusCode::kUnavailable,
                                                "no connection to rank 1"));
  });
}

class SlowNews final : public ControlChannel {
 public:
  absl::Duration news_delay() const override { return absl::Minutes(1); }
  void Attach(Client* attached) override { client = attached; }
  void ReportFailure(const absl::Status&, std::optional<int>) override {}
  void SayFarewell(int64_t, absl::Span<const MessageCounts>) override {}
  void QueryProgress(Deadline) override {}
  std::optional<absl::StatusOr<Answers>> PollProgress(Deadline) override {
    return std::nullopt;
  }
  absl::StatusOr<Survivors> AgreeOnSurvivors(bool, absl::Duration,
                                             bool) override {
    return absl::UnimplementedError("");
  }

  Client* client = nullptr;
};

TEST(PointToPoint, ALossWaitsForItsCauseAsLongAsTheNewsMayTake) {
  FakeNetwork network(3);
  const auto control = std::make_shared<SlowNews>();
  ASSERT_OK_AND_ASSIGN(
      const auto group,
      ProcessGroup::Create("test", std::vector<Member>(3),
                           std::make_unique<Backend>(network.Connect(0), 0,
                                                     std::vector{0, 1, 2}),
                           absl::Minutes(2), {.control = control}));
  const Work work = group->Recv(Tensor(), 1, {.async = true});
  network.Cut(0, 1);
  std::this_thread::sleep_for(absl::ToChronoMilliseconds(kNewsDelay * 1.25));
  control->client->OnFailure(absl::UnavailableError("rank 2 has died"));
  EXPECT_THAT(work.Wait(), testing::FailsWith(absl::StatusCode::kUnavailable,
                                              "rank 2 has died"));
}

TEST(PointToPoint, WhatCameBeforeALossIsReceivedAndTheGroupGoesOn) {
  FakeNetwork network(3);
  std::latch cut(1);
  RunGroup(3, network, [&](ProcessGroup& group) {
    Data first = Pattern(9, group.rank());
    Data second = first;
    if (group.rank() == 1) {
      EXPECT_OK(group.Send(View(first), 0).Wait());
      EXPECT_OK(group.Send(View(second), 0).Wait());
      network.Cut(0, 1);
      cut.count_down();
      return;
    }
    // Each trip takes a poll, and rank 0 reads all from rank 1 in three.
    const auto chat = [&] {
      Data in(1), out(1);
      const int peer = 2 - group.rank();
      for (int trip = 0; trip < 10; ++trip) {
        ASSERT_OK(
            group.SendRecv({{View(out), peer}}, {{View(in), peer}}).Wait());
      }
    };
    cut.wait();
    chat();
    if (group.rank() == 0) {
      EXPECT_OK(
          group.SendRecv({}, {{View(first), 1}, {View(second), 1}}).Wait());
      EXPECT_EQ(second, Pattern(9, 1));
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    chat();
  });
}

}  // namespace
}  // namespace weft
