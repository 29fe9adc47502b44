// What the conformance suite cannot see: how much crosses between the parts,
// and who carries it.

#include "weft/heter/heter_backend.h"

#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <random>

#include "weft/base/no_new_threads.h"
#include "weft/base/testing.h"
#include "weft/process_group/core/solo_backend.h"
#include "weft/testing/harness/test_ranks.h"

namespace weft::heter {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::weft::testing::RunRanks;

// Queues of messages between threads, with no limit, and statistics.
struct Wires {
  std::mutex mutex;
  std::condition_variable changed;
  std::map<std::pair<int, int>, std::deque<std::vector<std::byte>>> queues;
  std::map<int, size_t> sent;  // By rank.
};

class WireBackend final : public Backend {
 public:
  WireBackend(int rank, int size, Wires& wires, size_t window = 0)
      : Backend(rank, size), wires_(wires), window_(window) {}

  std::string name() const override { return "wires"; }
  size_t send_window() const override { return window_; }
  void Abort() override {}

  // Hears one empty letter.
  absl::Status Listen(LetterHandler handler) override {
    WEFT_RETURN_IF_ERROR(handler(0, {}));
    return BackendAborted();
  }

  absl::Status Transfer(Channel, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    std::unique_lock lock(wires_.mutex);
    for (const auto& [peer, data] : sends) {
      if (data.empty()) continue;
      auto& queue = wires_.queues[{rank(), peer}];
      queue.emplace_back(data.begin(), data.end());
      wires_.sent[rank()] += data.size();
    }
    wires_.changed.notify_all();
    for (const auto& [peer, data] : receives) {
      if (data.empty()) continue;
      auto& queue = wires_.queues[{peer, rank()}];
      wires_.changed.wait(lock, [&] { return !queue.empty(); });
      EXPECT_EQ(queue.front().size(), data.size());
      CopyBytes(queue.front(), data.data());
      queue.pop_front();
    }
    return absl::OkStatus();
  }

 private:
  Wires& wires_;
  const size_t window_;
};

constexpr size_t kSize = 12 << 20;
constexpr Reduction kSum = {ReduceOp::kSum, DType::kUint8, DType::kUint8};

// Runs `call` on kSize bytes that hold the rank plus one, and returns the bytes
// that each rank sent to other parts.
std::vector<size_t> Crossings(
    const std::vector<int>& parts,
    const std::function<absl::Status(Backend&, MutableBytes)>& call,
    size_t window = 0) {
  const Topology topology(parts);
  Wires across;
  std::vector<Wires> inside(topology.parts());
  RunRanks(topology.size(), [&](const Rendezvous& rendezvous) {
    const int rank = rendezvous.rank();
    const int part = topology.part_of(rank);
    ASSERT_OK_AND_ASSIGN(
        const auto backend,
        CreateBackend(rendezvous, topology,
                      std::make_unique<WireBackend>(topology.local_rank(rank),
                                                    topology.ranks(part).size(),
                                                    inside[part]),
                      std::make_unique<WireBackend>(rank, topology.size(),
                                                    across, window)));
    std::vector data(kSize, static_cast<std::byte>(rank + 1));
    EXPECT_OK(call(*backend, absl::MakeSpan(data)));
  });
  std::vector<size_t> sent(parts.size());
  for (const auto& [rank, bytes] : across.sent) sent[rank] = bytes;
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

TEST(Heter, RanksMustAgreeOnTheTopology) {
  Wires wires;
  RunRanks(3, [&](const Rendezvous& rendezvous) {
    const int rank = rendezvous.rank();
    EXPECT_THAT(CreateBackend(rendezvous, Topology({0, rank == 2 ? 0 : 1, 1}),
                              std::make_unique<SoloBackend>(),
                              std::make_unique<WireBackend>(rank, 3, wires)),
                testing::FailsWith(
                    absl::StatusCode::kInvalidArgument,
                    "rank 2 has the topology {0,1},{2}, rank 0 has {0},{1,2}"));
  });
}

// A group listens in the background, where running out of threads would fail it
// some time after it was made.
TEST(Heter, ListensToBothSidesWithNoNewThread) {
  Wires wires;
  std::unique_ptr<Backend> backends[2];
  RunRanks(2, [&](const Rendezvous& rendezvous) {
    const int rank = rendezvous.rank();
    ASSERT_OK_AND_ASSIGN(
        backends[rank],
        CreateBackend(rendezvous, Topology({0, 1}),
                      std::make_unique<WireBackend>(0, 1, wires),
                      std::make_unique<WireBackend>(rank, 2, wires)));
  });
  ASSERT_NE(backends[0], nullptr);

  const testing::NoNewThreads none;
  std::atomic<int> letters = 0;
  EXPECT_EQ(backends[0]->Listen([&](int, Bytes) {
    ++letters;
    return absl::OkStatus();
  }),
            BackendAborted());
  EXPECT_EQ(letters, 2);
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
