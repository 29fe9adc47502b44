#include <functional>
#include <string>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using enum absl::StatusCode;

// Makes a call in which rank 1 is the odd one out, each time in a new group.
// Every rank must fail with a message that matches, and stay failed.
void ExpectMismatch(Job& job, const std::string& pattern,
                    const std::function<Work(ProcessGroup&, bool odd)>& call) {
  ASSERT_OK_AND_ASSIGN(const auto group, job.Split(job.world(), "mixed", 0));
  const absl::Status status = call(*group, group->rank() == 1).Wait();
  EXPECT_THAT(status, FailsWith(kInvalidArgument, " #1 on group \"mixed\": "));
  EXPECT_THAT(std::string(status.message()), ContainsRegex(pattern));
  EXPECT_EQ(group->Barrier().Wait(), status);
  EXPECT_EQ(group->Send(Zeros(1), 0).Wait(), status);
}

constexpr char kOdd[] = R"(rank 1 \(host-., pid [0-9]+\) )";

TEST_P(Errors, RanksThatDisagreeSeeBothSides) {
  Run([](Job& job) {
    const auto expect = [&](const std::string& sides, const auto& call) {
      ExpectMismatch(job, kOdd + sides, call);
    };
    const auto sum = [](ProcessGroup& group, const Tensor& tensor) {
      return group.AllReduce(tensor, tensor, ReduceOp::kSum);
    };
    expect(R"(passed float32\[998], rank 0 passed float32\[1000])",
           [&](ProcessGroup& g, bool odd) {
             return sum(g, Zeros(odd ? 998 : 1000));
           });
    expect(R"(passed float32\[2], rank 0 passed float32\[999999])",
           [&](ProcessGroup& g, bool odd) {
             return sum(g, Zeros(odd ? 2 : 999999));
           });
    expect(R"(passed bfloat16\[64], rank 0 passed float16\[64])",
           [&](ProcessGroup& g, bool odd) {
             return sum(g, Zeros(64, odd ? DType::kBFloat16 : DType::kFloat16));
           });
    expect(R"(passed float8_e5m2\[3], rank 0 passed float8_e4m3fn\[3])",
           [](ProcessGroup& g, bool odd) {
             return g.Broadcast(
                 Zeros(3, odd ? DType::kFloat8E5M2 : DType::kFloat8E4M3Fn), 0);
           });
    expect("called barrier, rank 0 called all_reduce",
           [&](ProcessGroup& g, bool odd) {
             return odd ? g.Barrier() : sum(g, Zeros(1));
           });
    expect("passed root 1, rank 0 passed root 0",
           [](ProcessGroup& g, bool odd) {
             return g.Broadcast(Zeros(8), odd ? 1 : 0);
           });
    expect("passed operator max, rank 0 passed operator sum",
           [](ProcessGroup& g, bool odd) {
             return g.AllReduce(Zeros(8), Zeros(8),
                                odd ? ReduceOp::kMax : ReduceOp::kSum,
                                {.async = true});
           });
    expect(
        R"(passed float32\[5] as tensor 0, rank 0 passed float32\[4] as tensor 0)",
        [](ProcessGroup& g, bool odd) {
          return g.BroadcastList({Zeros(odd ? 5 : 4), Zeros(odd ? 4 : 5)}, 0);
        });
    expect("passed a list of 0, rank 0 passed a list of 1",
           [](ProcessGroup& g, bool odd) {
             return g.BroadcastList(
                 std::vector(odd ? 0 : 1, Zeros(4, DType::kInt32)), 0);
           });
    // The totals agree, but rank 1 swaps what it has for ranks 0 and 2.
    expect(R"(sends 3 elements to rank 0 \(.*\), which expects 1)",
           [](ProcessGroup& g, bool odd) {
             std::vector<int64_t> to(g.size());
             for (int rank = 0; rank < g.size(); ++rank) to[rank] = rank + 1;
             if (odd) std::swap(to[0], to[2]);
             const std::vector<int64_t> from(g.size(), g.rank() + 1);
             return g.AllToAllV(Zeros(g.size() * (g.size() + 1) / 2), to,
                                Zeros(from[0] * g.size()), from);
           });
    expect(R"(sends 2 rows for expert 1 to rank 2 \(.*\), which expects 1)",
           [](ProcessGroup& g, bool odd) {
             const int64_t rows = int64_t{2} * g.size();
             std::vector<Slice> from(rows);
             for (int64_t i = 0; i < rows; ++i) from[i] = {i, 1};
             std::vector<Slice> to = from;
             if (odd) to[5] = {0, 2};
             return g.AllToAllSlices(Zeros(4 * rows), Zeros(4 * rows),
                                     {to, from, 4, "expert"});
           });
    EXPECT_OK(job.world().Barrier().Wait());  // Other groups are unharmed.
  });
}

TEST_P(Errors, TheMinorityIsBlamedEvenIfItIsRankZero) {
  Run([](Job& job) {
    ExpectMismatch(job, R"(rank 0 \(.*\) passed root 2, rank 1 passed root 1)",
                   [](ProcessGroup& g, bool) {
                     return g.Broadcast(Zeros(8), g.rank() == 0 ? 2 : 1);
                   });
  });
}

TEST_P(Errors, AGroupSurvivesACallThatEveryRankRefuses) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    EXPECT_THAT(
        world.Broadcast(Zeros(4), world.size()).Wait(),
        FailsWith(kInvalidArgument, "broadcast #1 on group \"world\": root "));
    EXPECT_THAT(world.AllGather(Zeros(4), Zeros(5), {.async = true}).Wait(),
                FailsWith(kInvalidArgument, "all_gather #2"));
    EXPECT_THAT(world.Send(Zeros(4), world.size()).Wait(),
                FailsWith(kInvalidArgument, "is out of range"));
    Trial(world, GetParam(), {.count = 5}).Verify();
  });
}

TEST_P(Errors, EveryReductionRefusesPackedFloats) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor whole = Zeros(world.size(), DType::kFloat4E2M1FnX2);
    const Tensor piece = Zeros(1, DType::kFloat4E2M1FnX2);
    constexpr ReduceOp kOp = ReduceOp::kSum;
    const auto refused =
        FailsWith(kInvalidArgument, "sum is not defined on float4_e2m1fn_x2");
    EXPECT_THAT(world.AllReduce(whole, whole, kOp).Wait(), refused);
    EXPECT_THAT(world.Reduce(whole, whole, kOp, 0).Wait(), refused);
    EXPECT_THAT(world.ReduceScatter(whole, piece, kOp).Wait(), refused);
    EXPECT_THAT(world.AllReduceList({whole, piece}, {whole, piece}, kOp).Wait(),
                refused);
    EXPECT_THAT(world.AllReduceFolded({piece}, piece, kOp).Wait(), refused);
  });
}

TEST_P(Errors, PeersHearWhyOneRankRefused) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const bool is_root = world.rank() == 1;
    const Tensor in = Zeros(2 * world.size() + 1);
    const absl::Status status = world.Scatter(in, Zeros(2), 1).Wait();
    EXPECT_THAT(status, FailsWith(kInvalidArgument, "ranks (1 left over)"));
    const absl::Status later = world.Barrier().Wait();
    EXPECT_THAT(
        std::string((is_root ? later : status).message()),
        ContainsRegex(absl::StrCat(kOdd, "refused its arguments to scatter")));
  });
}

TEST_P(Errors, ALibraryOnTopRefusesInPlaceOfAnyCollective) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const absl::Status reason = absl::InvalidArgumentError("no such expert");
    EXPECT_THAT(
        world.Refuse(reason).Wait(),
        FailsWith(kInvalidArgument, "#1 on group \"world\": no such expert"));
    if (world.rank() == 1) world.Refuse(reason).Wait().IgnoreError();
    EXPECT_THAT(std::string(world.Broadcast(Zeros(4), 0).Wait().message()),
                ContainsRegex(absl::StrCat(
                    kOdd, "refused its arguments: no such expert")));
  });
}

TEST_P(Errors, ASendThatDoesNotFitFailsOnBothSidesAndWritesNothing) {
  Run([](Job& job) {
    for (const int count : {4, 100000}) {
      ASSERT_OK_AND_ASSIGN(const auto group, job.Split(job.world(), "mail", 0));
      const int last = group->size() - 1;
      Values buffer(std::vector<int32_t>(count, 7));
      absl::Status status;
      if (group->rank() == 0) status = group->Send(Zeros(count), last).Wait();
      if (group->rank() == last) status = group->Recv(buffer, 0).Wait();
      // A small send may be done already, and then the next call fails.
      if (group->rank() == 0 ? count == 4 && status.ok()
                             : group->rank() != last) {
        status = group->Barrier().Wait();
      }
      EXPECT_THAT(status, FailsWith(kInvalidArgument,
                                    absl::StrCat(
                                        "sent float32[", count, "], rank ",
                                        last, " expected int32[", count, "]")));
      EXPECT_EQ(buffer.Read(), std::vector(count, 7));
    }
  });
}

TEST_P(Errors, EveryRankNamesTheOneThatNeverCalls) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    ASSERT_OK(world.Broadcast(Zeros(1), 0).Wait());
    Meet(job, "start");
    if (world.rank() != 2) {
      const Tensor tensor = Zeros(100000);
      const absl::Status status = world
                                      .AllReduce(tensor, tensor, ReduceOp::kSum,
                                                 {.timeout = absl::Seconds(1)})
                                      .Wait();
      EXPECT_THAT(
          status,
          FailsWith(kDeadlineExceeded,
                    "all_reduce #2 on group \"world\": no answer in 1s; "));
      EXPECT_THAT(
          std::string(status.message()),
          ContainsRegex(
              R"(rank 2 \([^)]*\) is alive and last finished broadcast #1)"));
    }
    Meet(job, "end");
  });
}

TEST_P(Errors, AReceiveNamesThePeerThatNeverSends) {
  Run([](Job& job) {
    if (job.world().rank() == 0) {
      const absl::Status status =
          job.world()
              .Recv(Zeros(1), 2, {.tag = 5, .timeout = absl::Milliseconds(200)})
              .Wait();
      EXPECT_THAT(
          status,
          FailsWith(kDeadlineExceeded,
                    "recv from rank 2 with tag 5 on group \"world\": no "
                    "answer in 200ms; rank 2 ("));
      EXPECT_THAT(status.message(), Not(HasSubstr("rank 1")));
    }
    Meet(job, "end");
  });
}

TEST_P(Errors, AWaitThatTimesOutOnlyStopsWaiting) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    Values values(std::vector<int32_t>(50000, 1));
    const auto sum = [&] {
      return world.AllReduce(values, values, ReduceOp::kSum, {.async = true});
    };
    Work work;
    if (world.rank() != 1) {
      work = sum();
      EXPECT_THAT(work.Wait(absl::Milliseconds(20)),
                  FailsWith(kDeadlineExceeded, "the call goes on"));
      EXPECT_FALSE(work.IsDone());
    }
    Meet(job, "waited");
    if (world.rank() == 1) work = sum();
    while (!work.IsDone()) absl::SleepFor(absl::Milliseconds(1));
    EXPECT_OK(work.Wait(absl::ZeroDuration()));
    EXPECT_EQ(values.Read(), std::vector(50000, world.size()));
  });
}

TEST_P(Errors, ACallThatNeedsARankThatLeftNamesIt) {
  Run([](Job& job) {
    const auto expect = [&](const std::function<Work(ProcessGroup&)>& call) {
      ASSERT_OK_AND_ASSIGN(const auto group,
                           job.Split(job.world(), "brief", 0));
      if (group->rank() == 1) return;
      const absl::Status status = call(*group).Wait();
      EXPECT_THAT(status, FailsWith(kFailedPrecondition, "on group \"brief\""));
      EXPECT_THAT(std::string(status.message()),
                  ContainsRegex(absl::StrCat(kOdd, "has left the group")));
    };
    expect([](ProcessGroup& group) { return group.Barrier(); });
    expect([](ProcessGroup& group) { return group.Recv(Zeros(1), 1); });
    expect([](ProcessGroup& group) { return group.Send(Zeros(99999), 1); });
    // A small send may be done before that is known, but is not lost unnoticed.
    expect([](ProcessGroup& group) {
      group.Send(Zeros(1), 1).Wait().IgnoreError();
      EXPECT_TRUE(Eventually([&] { return !group.status().ok(); }));
      return group.Barrier();
    });
  });
}

TEST_P(Errors, DestroyingAGroupCancelsItsUnmatchedReceives) {
  Run([](Job& job) {
    ASSERT_OK_AND_ASSIGN(auto group, job.Split(job.world(), "brief", 0));
    const Work work = group->Recv(Zeros(1), group->rank(), {.async = true});
    group.reset();
    EXPECT_THAT(work.Wait(), FailsWith(kCancelled, "the group was destroyed"));
  });
}

TEST_P(Errors, AGroupIsIdleUnlessDestroyingItWouldWait) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const absl::Status reason = absl::InvalidArgumentError("no such expert");
    const Work receive = world.Recv(Zeros(1), world.rank(), {.async = true});
    EXPECT_TRUE(world.idle());

    // Rank 0 calls first, and the rest once it has looked.
    const auto check = [&](const std::string& name, const auto& call) {
      Work work;
      if (world.rank() == 0) {
        work = call();
        EXPECT_FALSE(world.idle()) << name;
      }
      Meet(job, name);
      if (world.rank() != 0) work = call();
      work.Wait().IgnoreError();
      ASSERT_OK(world.Barrier().Wait());
      EXPECT_TRUE(world.idle()) << name;
    };
    check("collective", [&] { return world.Barrier({.async = true}); });
    check("refusal", [&] { return world.Refuse(reason); });
    check("send", [&] {
      return world.rank() == 0   ? world.Send(Zeros(99999), 1, {.async = true})
             : world.rank() == 1 ? world.Recv(Zeros(99999), 0)
                                 : Work();
    });
  });
}

TEST_P(Errors, AbortFromAnotherThreadEndsCallsOnEveryRank) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const Work receive = world.Recv(Zeros(1), kAnySource, {.async = true});
    Meet(job, "posted");
    std::jthread aborter;
    if (world.rank() == 1) {
      aborter =
          After(absl::Milliseconds(100), [&] { world.Abort("out of time"); });
    }
    // These are large and many, so that the abort meets data on the move.
    const Tensor tensor = Zeros(3 << 20);
    absl::Status status;
    while (status.ok())
      status = world.AllReduce(tensor, tensor, ReduceOp::kSum).Wait();
    EXPECT_THAT(status, FailsWith(kAborted, "aborted: out of time"));
    EXPECT_THAT(receive.Wait(),
                FailsWith(kAborted, "recv from any rank with tag 0 on"));
  });
}

}  // namespace
}  // namespace weft::testing
