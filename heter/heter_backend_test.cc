// What the conformance suite cannot see: how much crosses between the parts,
// and who carries it.

#include "weft/heter/heter_backend.h"

#include <numeric>
#include <random>

#include "weft/base/testing.h"
#include "weft/process_group/process_group.h"
#include "weft/testing/fakes/network.h"
#include "weft/testing/harness/test_ranks.h"

namespace weft::heter {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::weft::testing::FakeNetwork;
using ::weft::testing::RunRanks;

constexpr size_t kSize = 12 << 20;
constexpr Reduction kSum = {ReduceOp::kSum, DType::kUint8, DType::kUint8};

// Runs `call` on kSize bytes that hold the rank plus one, and returns the bytes
// that each rank sent to other parts.
std::vector<size_t> Crossings(
    const std::vector<int>& parts,
    const std::function<absl::Status(Backend&, MutableBytes)>& call,
    size_t window = 0) {
  const Topology topology(parts);
  FakeNetwork network(topology.size(), {.window = window});
  RunRanks(topology.size(), [&](const Rendezvous& rendezvous) {
    const int rank = rendezvous.rank();
    const std::shared_ptr<Transport> transport = network.Connect(rank);
    std::vector<int> all(parts.size());
    std::iota(all.begin(), all.end(), 0);
    ASSERT_OK_AND_ASSIGN(
        auto owned,
        CreateBackend(
            rendezvous, topology,
            std::make_unique<Backend>(transport, topology.local_rank(rank),
                                      topology.ranks(topology.part_of(rank))),
            std::make_unique<Backend>(transport, rank, all)));
    Backend& backend = *owned;
    ASSERT_OK_AND_ASSIGN(
        const auto group,
        ProcessGroup::Create("test", std::vector<Member>(parts.size()),
                             std::move(owned), absl::Minutes(5)));
    std::vector data(kSize, static_cast<std::byte>(rank + 1));
    EXPECT_OK(call(backend, absl::MakeSpan(data)));
  });
  std::vector<size_t> sent(parts.size());
  for (int rank = 0; rank < topology.size(); ++rank) {
    for (int other = 0; other < topology.size(); ++other) {
      if (topology.part_of(other) == topology.part_of(rank)) continue;
      sent[rank] += network.sent(rank, other);
    }
  }
  return sent;
}

absl::Status AllReduce(Backend& backend, MutableBytes data) {
  absl::Status status = backend.ReduceTo(Backend::kEveryRank, data, data, kSum);
  const std::vector sum(
      kSize, static_cast<std::byte>(backend.size() * (backend.size() + 1) / 2));
  EXPECT_EQ(std::memcmp(data.data(), sum.data(), kSize), 0);
  return status;
}

std::vector<MutableBytes> Pieces(const Backend& backend, MutableBytes data) {
  std::vector<MutableBytes> pieces(backend.size());
  for (size_t i = 0; i < pieces.size(); ++i)
    pieces[i] = Share(data, i, pieces.size());
  return pieces;
}

TEST(Heter, AnAllReduceCrossesOnceEachWayAndEveryRankCarriesAShare) {
  EXPECT_THAT(Crossings({0, 1, 0, 1}, AllReduce), Each(kSize / 2));
  // With three parts, each sends two thirds of the data twice.
  EXPECT_THAT(Crossings({0, 0, 1, 1, 2, 2}, AllReduce), Each(kSize * 2 / 3));
  const std::vector<size_t> unequal = Crossings({0, 1, 1}, AllReduce);
  EXPECT_EQ(unequal[0], kSize);
  EXPECT_EQ(unequal[1] + unequal[2], kSize);
}

TEST(Heter, OtherCollectivesCrossOnceForEachPartThatNeedsTheData) {
  // The root's part sends half to each of the others, which swap their halves.
  const std::vector<size_t> sent = Crossings(
      {0, 0, 1, 1, 1, 2},
      [](Backend& b, MutableBytes data) { return b.Broadcast(data, 1); });
  EXPECT_EQ(sent[0] + sent[1], kSize);
  EXPECT_EQ(sent[2] + sent[3] + sent[4], kSize / 2);
  EXPECT_EQ(sent[5], kSize / 2);
  EXPECT_THAT(Crossings({0, 0, 1, 1},
                        [](Backend& b, MutableBytes data) {
                          return b.ReduceTo(
                              3, data, b.rank() == 3 ? data : MutableBytes(),
                              kSum);
                        }),
              ElementsAre(kSize / 2, kSize / 2, 0, 0));
  EXPECT_THAT(Crossings({0, 1, 1, 1},
                        [](Backend& b, MutableBytes data) {
                          return b.AllGather(Pieces(b, data)[b.rank()],
                                             Pieces(b, data));
                        }),
              Each(kSize / 4));
  EXPECT_THAT(Crossings({0, 0, 1, 1},
                        [](Backend& b, MutableBytes data) {
                          const std::vector<MutableBytes> pieces =
                              Pieces(b, data);
                          return b.ReduceScatter(
                              std::vector<Bytes>(pieces.begin(), pieces.end()),
                              pieces[b.rank()], kSum);
                        }),
              Each(kSize / 4));
}

TEST(Heter, SumsOfNarrowTypesCrossAtTheirOwnWidth) {
  for (const DType dtype : {DType::kInt16, DType::kFloat8E4M3Fn}) {
    const auto sum = [dtype](Backend& b, MutableBytes data) {
      return b.ReduceTo(Backend::kEveryRank, data, data,
                        {ReduceOp::kSum, dtype, dtype});
    };
    EXPECT_THAT(Crossings({0, 0, 1, 1}, sum), Each(kSize / 2)) << Name(dtype);
  }
}

TEST(Heter, RunningAheadChangesNeitherResultNorTraffic) {
  for (const size_t window : {2 << 20, 4 << 20, 64 << 20}) {
    EXPECT_THAT(Crossings({0, 0, 1, 1}, AllReduce, window), Each(kSize / 2));
  }
}

TEST(Heter, IsMadeWithoutWaitingForOtherRanks) {
  RunRanks(3, [&](const Rendezvous& rendezvous) {
    if (rendezvous.rank() != 2) return;
    const auto create = [&](int local_rank) {
      return CreateBackend(rendezvous, Topology({0, 1, 1}),
                           std::make_unique<Backend>(local_rank, 2),
                           std::make_unique<Backend>(2, 3));
    };
    EXPECT_OK(create(1));
    EXPECT_THAT(create(0),
                testing::FailsWith(
                    absl::StatusCode::kInvalidArgument,
                    "rank 2 of the topology {0},{1,2} is rank 0 of 2 in its"));
  });
}

TEST(Topology, WavesCoverEachRankOnceAndNameItsDeputy) {
  std::mt19937 random(5);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<int> labels(1 + random() % 20);
    for (int& label : labels) label = static_cast<int>(random() % 5);
    const Topology topology(labels);
    for (int part = 0; part < topology.parts(); ++part) {
      std::vector<int> visits(labels.size());
      for (const std::vector<int>& wave : topology.Waves(part)) {
        for (size_t local = 0; local < wave.size(); ++local) {
          const int rank = wave[local];
          if (rank < 0) continue;
          ++visits[rank];
          ASSERT_EQ(topology.part_of(rank) == part
                        ? rank
                        : topology.Deputy(rank, part),
                    topology.ranks(part)[local]);
        }
      }
      ASSERT_THAT(visits, Each(1));
    }
  }
}

}  // namespace
}  // namespace weft::heter
