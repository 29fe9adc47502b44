// Bounds on what a rank sends and receives in a large group. The census checks
// the results.

#include <algorithm>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/testing/scale/census.h"

namespace weft::testing {
namespace {

using enum Collective;
using ::absl::StatusCode;

// The headers of all ranks, one by one.
int64_t Descriptors(int ranks) {
  return ranks * static_cast<int64_t>(EncodedSize(0));
}

// The rounds of radix 8 that reach every rank.
int64_t Log8(int ranks) { return ranks <= 8 ? 1 : 1 + Log8((ranks + 7) / 8); }

// What it takes to agree: a header and a count in each message.
int64_t Agreement(int ranks) { return Descriptors(2) * 7 * Log8(ranks); }

std::string Label(const Call& call) {
  return absl::StrCat(Name(call.collective), " of ", call.bytes, " bytes");
}

// The number of ranks comes from the build, which keeps the larger from the
// sanitizers.
constexpr int kRanks = WEFT_RANKS;

TEST(Traffic, TinyCallsRideWithTheDescriptors) {
  ASSERT_OK_AND_ASSIGN(const auto census,
                       TakeCensus({kRanks}, {{kBarrier, 0}, {kAllReduce, 16}}));
  for (const Traffic& traffic : census) {
    EXPECT_EQ(traffic.rounds, Log8(kRanks));
    EXPECT_LE(traffic.messages(), 7 * Log8(kRanks));
    EXPECT_LE(traffic.bytes(), Descriptors(kRanks) + 16 * kRanks);
  }
  EXPECT_LE(census[0].bytes(), Agreement(kRanks));
}

// A call is at most three exchanges: descriptors, inputs and results.
TEST(Traffic, SmallCallsAreLogarithmic) {
  const std::vector<Call> calls =
      EachCollective({1 << 10, 4 << 10, 2048 * kRanks});
  ASSERT_OK_AND_ASSIGN(const auto census, TakeCensus({kRanks}, calls));
  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE(Label(calls[i]));
    EXPECT_LE(census[i].rounds, 3 * Log8(kRanks));
    EXPECT_LE(census[i].messages(), 3 * 7 * Log8(kRanks));
    // Either payloads go inline, or the data goes once a round and once more.
    const int64_t data =
        std::max<int64_t>(64 << 10, (Log8(kRanks) + 1) * calls[i].bytes);
    EXPECT_LE(census[i].bytes(), data + 2 * Descriptors(kRanks));
  }
}

TEST(Traffic, SmallCallsAreLogarithmicAcrossHosts) {
  std::vector<Call> calls = EachCollective({1 << 10, 4 << 10});
  calls.push_back({kBarrier, 0});
  // Up to 64 ranks, these send each piece end to end unless it goes inline.
  std::erase_if(calls, [](const Call& call) {
    return kRanks <= 64 &&
           (call.collective == kAllToAll || call.collective == kGather ||
            call.collective == kScatter);
  });
  const Crowd crowd = {kRanks, kRanks / 4};
  ASSERT_OK_AND_ASSIGN(const auto census, TakeCensus(crowd, calls));
  // Descriptors also go up and down each host. A round that has messages both
  // inside a host and across counts twice if one half starts late.
  const int64_t most_rounds = 2 + 5 * Log8(kRanks);
  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE(Label(calls[i]));
    // Late halves can also line up from rank to rank. That only ever adds to
    // the algorithm's own rounds, so the least of several counts is the truest.
    int64_t rounds = census[i].rounds;
    for (int count = 1; count < 5 && rounds > most_rounds; ++count) {
      ASSERT_OK_AND_ASSIGN(const auto again, TakeCensus(crowd, {calls[i]}));
      rounds = std::min(rounds, again[0].rounds);
    }
    EXPECT_LE(rounds, most_rounds);
    EXPECT_LE(census[i].messages(), 6 + 3 * 7 * Log8(kRanks));
    EXPECT_LE(census[i].bytes(), 5 * ((64 << 10) + Descriptors(kRanks)));
  }
}

TEST(Traffic, LargeCallsMoveNoMoreThanARing) {
  const std::vector<Call> calls = EachCollective({4096 * kRanks});
  ASSERT_OK_AND_ASSIGN(const auto census, TakeCensus({kRanks}, calls));
  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE(Label(calls[i]));
    // A broadcast's shares are rounded up to a cache line.
    const size_t rounding =
        calls[i].collective == kBroadcast ? kCacheLine * kRanks : 0;
    EXPECT_LE(census[i].sent.bytes,
              RingBytes(calls[i], kRanks) + Agreement(kRanks) + rounding);
  }
}

TEST(Traffic, LargeCallsMoveNoMoreThanARingAcrossHosts) {
  std::vector<Call> calls;
  for (const Collective each :
       {kAllReduce, kAllGather, kReduceScatter, kAllToAll}) {
    calls.push_back({each, size_t{4096} * kRanks});
  }
  ASSERT_OK_AND_ASSIGN(const auto census,
                       TakeCensus({kRanks, kRanks / 8}, calls));
  for (size_t i = 0; i < calls.size(); ++i) {
    SCOPED_TRACE(Label(calls[i]));
    // A host's first rank swaps the descriptors, and passes them to four
    // others.
    EXPECT_LE(census[i].sent.bytes,
              RingBytes(calls[i], kRanks) + 2 * Agreement(kRanks));
  }
}

// A rank shares the data inside its host, and also carries an eighth of it out.
TEST(Traffic, ALargeBroadcastLeavesEachHostOnce) {
  const Call call = {kBroadcast, size_t{4096} * kRanks};
  ASSERT_OK_AND_ASSIGN(const auto census,
                       TakeCensus({kRanks, kRanks / 8}, {call}));
  EXPECT_LE(census[0].sent.bytes, RingBytes(call, kRanks) * 9 / 8 +
                                      2 * Agreement(kRanks) +
                                      kCacheLine * kRanks);
}

TEST(Traffic, EightRanksTakeOneRound) {
  ASSERT_OK_AND_ASSIGN(const auto census,
                       TakeCensus({8}, {{kAllReduce, 4096}}));
  EXPECT_EQ(census[0].rounds, 1);
}

TEST(Traffic, ResultsAreRightAtAnySize) {
  std::mt19937 random(kRanks);
  for (int trial = 0; trial < 8; ++trial) {
    const int ranks = 9 + static_cast<int>(random() % (kRanks / 3));
    const Crowd crowd = {
        ranks, trial % 2 ? 2 + static_cast<int>(random() % (ranks - 2)) : 1};
    SCOPED_TRACE(absl::StrCat(ranks, " ranks in ", crowd.hosts, " hosts"));
    std::vector<Call> calls;
    for (const Collective collective : kWithData) {
      const size_t piece = random() % (2 << random() % 10);
      const bool whole = collective == kBroadcast || collective == kAllReduce ||
                         collective == kReduce;
      calls.push_back(
          {collective, 4 * (piece * ranks + (whole ? random() % ranks : 0))});
    }
    EXPECT_OK(TakeCensus(crowd, calls));
  }
}

// Rank r has (r + 2 * peer) % 5 elements for each peer, so some have none.
TEST(Traffic, UnevenPiecesAreForwarded) {
  Fabric fabric(kRanks);
  EXPECT_OK(RunCrowd({kRanks}, fabric, [&](ProcessGroup& group) {
    const int rank = group.rank();
    std::vector<int32_t> in, expected;
    std::vector<int64_t> in_counts, out_counts;
    for (int peer = 0; peer < kRanks; ++peer) {
      in_counts.push_back((rank + 2 * peer) % 5);
      out_counts.push_back((peer + 2 * rank) % 5);
      in.insert(in.end(), in_counts.back(), rank * kRanks + peer);
      expected.insert(expected.end(), out_counts.back(), peer * kRanks + rank);
    }
    std::vector<int32_t> out(expected.size(), -1);
    absl::Status status =
        group
            .AllToAllV(Tensor::Borrow(absl::MakeSpan(in)), in_counts,
                       Tensor::Borrow(absl::MakeSpan(out)), out_counts)
            .Wait();
    EXPECT_EQ(out, expected);
    EXPECT_LE(fabric.Take(rank).messages(), 2 * 7 * Log8(kRanks));
    return status;
  }));
}

// With no store to spread the news, a rank can learn only from the descriptors.
void ExpectEveryRankToSay(std::string_view text,
                          const std::function<Work(ProcessGroup&)>& call) {
  for (const Crowd crowd :
       {Crowd{kRanks}, Crowd{kRanks, 2}, Crowd{kRanks, kRanks / 4}}) {
    Fabric fabric(kRanks);
    EXPECT_OK(RunCrowd(crowd, fabric, [&](ProcessGroup& group) {
      EXPECT_THAT(call(group).Wait(),
                  FailsWith(StatusCode::kInvalidArgument, text));
      return absl::OkStatus();
    }));
  }
}

// The others send the most that goes inline, to a rank that expects nothing.
TEST(Traffic, EveryRankSeesADisagreement) {
  ExpectEveryRankToSay("called barrier", [](ProcessGroup& group) {
    if (group.rank() == 41) return group.Barrier();
    std::vector<uint8_t> data(std::min((64 << 10) / (kRanks - 1), 1024));
    const Tensor tensor = Tensor::Borrow(absl::MakeSpan(data));
    return group.AllReduce(tensor, tensor, ReduceOp::kSum);
  });
}

TEST(Traffic, EveryRankSeesTheWholeOfAReason) {
  static const std::string reason = std::string(1000, '.') + "the end";
  ExpectEveryRankToSay(reason, [](ProcessGroup& group) {
    return group.rank() % 2 == 0
               ? group.Barrier()
               : group.Refuse(absl::InvalidArgumentError(reason));
  });
}

}  // namespace
}  // namespace weft::testing
