// What the conformance suite does not reach: many ranks, and ranks that hold
// one call's data in different pieces.

#include "weft/process_group/shm/shm_backend.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <random>
#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/harness/test_ranks.h"

namespace weft::shm {
namespace {

constexpr Reduction kSum = {ReduceOp::kSum, DType::kUint32, DType::kUint32};

uint32_t Input(int rank, size_t index) {
  return static_cast<uint32_t>((index + 1) * (2 * rank + 1));
}

// Cut at the same random places, some of them twice, for equal seeds.
std::vector<MutableBytes> Cut(std::vector<uint32_t>& values, int cuts,
                              uint32_t seed) {
  std::mt19937 random(seed);
  std::vector<size_t> ends = {values.size()};
  for (int i = 0; i < cuts; ++i) {
    ends.push_back(i % 5 == 4 ? ends.back() : random() % (values.size() + 1));
  }
  std::ranges::sort(ends);
  std::vector<MutableBytes> pieces;
  size_t begin = 0;
  for (const size_t end : ends) {
    pieces.emplace_back(reinterpret_cast<std::byte*>(values.data() + begin),
                        (end - begin) * sizeof(uint32_t));
    begin = end;
  }
  return pieces;
}

void ReduceInPieces(Backend& backend, size_t count, int root, uint32_t seed) {
  const int rank = backend.rank();
  std::vector<uint32_t> in(count);
  for (size_t i = 0; i < count; ++i) in[i] = Input(rank, i);
  std::vector<uint32_t> apart(count, ~0u);
  std::vector<uint32_t>& out = seed % 2 == 0 ? in : apart;

  const int cuts = static_cast<int>((rank + seed) % 3 * 20);
  const std::vector<MutableBytes> from = Cut(in, cuts, seed + rank);
  std::vector<MutableBytes> to = Cut(out, cuts, seed + rank);
  if (root != Backend::kEveryRank && root != rank) to.clear();
  ASSERT_OK(backend.ReduceJoined(
      root, std::vector<Bytes>(from.begin(), from.end()), to, kSum));

  // The first n odd numbers add up to n squared.
  const size_t square = static_cast<size_t>(backend.size()) * backend.size();
  size_t wrong = 0;
  for (size_t i = 0; i < count && !to.empty(); ++i) {
    wrong += out[i] != static_cast<uint32_t>((i + 1) * square);
  }
  EXPECT_EQ(wrong, 0u) << count << " elements, seed " << seed;
}

class ShmBackendTest : public ::testing::TestWithParam<int> {};

TEST_P(ShmBackendTest, RanksMayCutAReductionDifferently) {
  const int size = GetParam();
  testing::RunRanks(size, [&](const Rendezvous& rendezvous) {
    ASSERT_OK_AND_ASSIGN(const Connection connection,
                         Connection::Open(rendezvous));
    ASSERT_OK_AND_ASSIGN(const auto engine,
                         Engine::Create(connection.engine_options()));
    std::vector<int> ranks(size);
    std::iota(ranks.begin(), ranks.end(), 0);
    ASSERT_OK_AND_ASSIGN(
        const std::string block,
        rendezvous.Combine("block", "", [&](const auto&) {
          return std::to_string(connection.AllocateBlock(size).value());
        }));
    ASSERT_OK_AND_ASSIGN(
        const auto backend,
        connection.CreateBackend(rendezvous.rank(), ranks, std::stoull(block)));
    backend->Bind({engine.get()}, ranks);
    uint32_t seed = 0;
    for (const size_t count : {0, 1, 1000, 65536, 140001}) {
      for (const int root :
           {Backend::kEveryRank, size - 1, Backend::kEveryRank}) {
        ReduceInPieces(*backend, count, root, ++seed);
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Ranks, ShmBackendTest, ::testing::Values(1, 2, 3, 64));

}  // namespace
}  // namespace weft::shm
