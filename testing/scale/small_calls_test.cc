// The results of the algorithms that only large groups use, to the bit.

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "weft/base/testing.h"
#include "weft/tensor/reduce/reference.h"
#include "weft/testing/harness/threads.h"
#include "weft/testing/scale/census.h"

namespace weft::testing {
namespace {

using Elements = std::vector<std::byte>;
constexpr int kEveryRank = Backend::kEveryRank;

struct Case {
  DType dtype;
  ReduceOp op;
  size_t count;
  int root = kEveryRank;
  bool in_place = false;
};

// A case's inputs, and the result that docs/api.md promises.
class Trial {
 public:
  Trial(Crowd crowd, Case what) : what_(what) {
    const auto [dtype, op, count, root, in_place] = what;
    for (int rank = 0; rank < crowd.ranks; ++rank) {
      inputs_.push_back(Input(rank, crowd.ranks));
    }
    if (crowd.hosts == 1) {
      expected_ = ReferenceReduce({op, dtype, dtype, crowd.ranks}, inputs_);
      return;
    }
    const DType partial = op == ReduceOp::kAvg && dtype != DType::kBFloat16
                              ? AccumulatorType(dtype, op)
                              : dtype;
    std::vector<std::vector<Elements>> hosts(crowd.hosts);
    std::vector<std::vector<Elements>> clusters(crowd.clusters);
    for (int rank = 0; rank < crowd.ranks; ++rank) {
      hosts[crowd.HostOf(rank)].push_back(inputs_[rank]);
    }
    for (int host = 0; host < crowd.hosts; ++host) {
      clusters[crowd.ClusterOf(host)].push_back(
          ReferenceReduce({op, dtype, partial}, hosts[host]));
    }
    std::vector<Elements> last = clusters[0];
    if (crowd.clusters > 1) {
      last.clear();
      for (const auto& cluster : clusters) {
        last.push_back(ReferenceReduce({op, partial, partial}, cluster));
      }
    }
    expected_ = ReferenceReduce({op, partial, dtype, crowd.ranks}, last);
  }

  template <typename Call>
  void Check(int rank, Call call) const {
    const bool wants = what_.root == kEveryRank || what_.root == rank;
    Elements in = inputs_[rank];
    Elements poisoned(in.size(), std::byte{0xa5});
    Elements& out = what_.in_place ? in : poisoned;
    EXPECT_OK(call(what_, absl::MakeSpan(in),
                   wants ? absl::MakeSpan(out) : MutableBytes()));
    EXPECT_TRUE(!wants || out == expected_)
        << Name(what_.op) << " of " << Name(what_.dtype) << " on rank " << rank;
  }

 private:
  // Among this many ranks, nearly every element would meet an infinity or a
  // NaN. So only the middle rank keeps its floats of the highest exponents.
  Elements Input(int rank, int ranks) const {
    Elements input = RandomElements(what_.dtype, what_.count, rank);
    if (!IsFloating(what_.dtype) || rank == ranks / 2) return input;
    const size_t size = SizeOf(what_.dtype);
    for (size_t top = size - 1; top < input.size(); top += size) {
      if ((input[top] & std::byte{0x70}) == std::byte{0x70}) {
        input[top] &= std::byte{0xbf};
      }
    }
    return input;
  }

  const Case what_;
  std::vector<Elements> inputs_;
  Elements expected_;
};

std::vector<Trial> Trials(Crowd crowd, std::initializer_list<Case> cases) {
  std::vector<Trial> trials;
  for (const Case& each : cases) trials.emplace_back(crowd, each);
  return trials;
}

// Rank 129 is the end of a row of 130, and so in no column.
TEST(SmallCalls, RowsKeepRankOrderAndRoundOnce) {
  const Crowd crowd = {259};
  const std::vector<Trial> trials =
      Trials(crowd, {{DType::kFloat32, ReduceOp::kSum, 300, kEveryRank, true},
                     {DType::kBFloat16, ReduceOp::kSum, 7},
                     {DType::kFloat16, ReduceOp::kAvg, 140, 129},
                     {DType::kInt8, ReduceOp::kAvg, 50, 258, true},
                     {DType::kFloat8E5M2, ReduceOp::kMax, 9, 0}});
  std::vector<int> ranks(crowd.ranks);
  std::iota(ranks.begin(), ranks.end(), 0);
  Fabric fabric(crowd.ranks);
  OnThreads(crowd.ranks, [&](int rank) {
    const auto backend = fabric.NewBackend(Fabric::kBetweenHosts, ranks, rank);
    for (const Trial& trial : trials) {
      trial.Check(rank, [&](const Case& what, Bytes in, MutableBytes out) {
        return backend->ReduceTo(
            what.root, in, out, {what.op, what.dtype, what.dtype, crowd.ranks});
      });
    }
  });
}

// Each has more than goes inline. Rank 0 is a leader, and rank 66 is not.
TEST(SmallCalls, LeadersRoundOnceALevel) {
  for (const Crowd crowd : {Crowd{67, 10}, Crowd{67, 5, 2, true}}) {
    const std::vector<Trial> trials = Trials(
        crowd, {{DType::kBFloat16, ReduceOp::kSum, 600, kEveryRank, true},
                {DType::kBFloat16, ReduceOp::kAvg, 601, 66},
                {DType::kFloat16, ReduceOp::kAvg, 602},
                {DType::kFloat8E4M3Fn, ReduceOp::kAvg, 1100, 0, true},
                {DType::kInt32, ReduceOp::kAvg, 300, 66, true}});
    Fabric fabric(crowd.ranks);
    EXPECT_OK(RunCrowd(crowd, fabric, [&](ProcessGroup& group) {
      const auto call = [&](const Case& what, MutableBytes in,
                            MutableBytes out) {
        const auto view = [&](MutableBytes bytes) {
          return Tensor::Borrow(bytes.data(), what.dtype,
                                static_cast<int64_t>(what.count));
        };
        const Tensor to = view(out.empty() ? in : out);
        return (what.root == kEveryRank
                    ? group.AllReduce(view(in), to, what.op)
                    : group.Reduce(view(in), to, what.op, what.root))
            .Wait();
      };
      for (const Trial& trial : trials) trial.Check(group.rank(), call);
      return absl::OkStatus();
    }));
  }
}

TEST(SmallCalls, EachCollectiveGoesThroughNestedLeaders) {
  const Crowd crowd = {67, 20, 2, true};
  EXPECT_OK(TakeCensus(crowd, EachCollective({4 * 67 * 5, 4 * 67 * 240})));
}

}  // namespace
}  // namespace weft::testing
