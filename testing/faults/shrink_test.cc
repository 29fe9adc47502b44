// The job's timeout is an hour, so none of these passes by waiting it out.

#include <algorithm>
#include <memory>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/process_group/control_channel.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/faults/layouts.h"

namespace weft::testing {
namespace {

using enum absl::StatusCode;

class Shrink : public Conformance {
 protected:
  // Expects `group` to be of these job ranks, and to work.
  void ExpectWorks(ProcessGroup& group, const std::vector<int>& job_ranks) {
    std::vector<int> actual;
    for (const Member& member : group.members())
      actual.push_back(member.job_rank);
    ASSERT_EQ(actual, job_ranks);
    Trial(group, GetParam(), {.count = 70000}).Verify();
  }
};
INSTANTIATE_TEST_SUITE_P(, Shrink, ::testing::ValuesIn(EveryTransport()),
                         ::testing::PrintToStringParamName());

absl::Status AwaitFailure(ProcessGroup& group) {
  return group.Recv(Zeros(1), kAnySource).Wait();
}

// Ranks 0 and 1 or 2 lead their clusters, and made their shared memory.
TEST_P(Shrink, SurvivorsAgreeWhicheverRankDies) {
  for (int victim = 0; victim < 4; ++victim) {
    Run([&](Job& job) {
      Meet(job, "start");
      if (job.world().rank() == victim) Die();
      EXPECT_THAT(job.world().Barrier().Wait(),
                  FailsWith(kUnavailable, "has died"));
      ASSERT_OK_AND_ASSIGN(const auto rest, job.Shrink(job.world()));
      std::vector<int> survivors = {0, 1, 2, 3};
      std::erase(survivors, victim);
      ExpectWorks(*rest, survivors);
    });
  }
}

TEST_P(Shrink, GoesOnDownToOneRank) {
  Run([&](Job& job) {
    std::unique_ptr<ProcessGroup> rest;
    ProcessGroup* group = &job.world();
    for (std::vector<int> alive = {0, 1, 2, 3}; alive.size() > 1;) {
      Meet(job, absl::StrCat("with ", alive.size()), std::ssize(alive));
      if (job.world().rank() == alive[0]) Die();
      alive.erase(alive.begin());
      EXPECT_THAT(AwaitFailure(*group), FailsWith(kUnavailable, "has died"));
      ASSERT_OK_AND_ASSIGN(rest, job.Shrink(*group));
      group = rest.get();
      ExpectWorks(*group, alive);
    }
  });
}

TEST_P(Shrink, ASubgroupShrinksWithoutTheOtherRanks) {
  Run([&](Job& job) {
    ASSERT_OK_AND_ASSIGN(const auto three, job.NewGroup("three", {3, 0, 2}));
    Meet(job, "start");
    if (three == nullptr) return;
    if (three->rank() == 1) Die();
    EXPECT_THAT(AwaitFailure(*three),
                FailsWith(kUnavailable, "rank 1 (job rank 0"));
    ASSERT_OK_AND_ASSIGN(const auto two, job.Shrink(*three));
    ExpectWorks(*two, {3, 2});
  });
}

TEST_P(Shrink, WaitsForASlowSurvivorAndNotForOneThatQuits) {
  Run([&](Job& job) {
    ASSERT_OK_AND_ASSIGN(auto all, job.Split(job.world(), "all", 0));
    Meet(job, "start");
    if (all->rank() == 1) Die();
    // It learns of the death with no call in flight.
    while (all->status().ok()) absl::SleepFor(absl::Milliseconds(1));
    EXPECT_THAT(all->status(), FailsWith(kUnavailable, "rank 1 ("));
    if (all->rank() == 2) {
      all.reset();
    } else {
      if (all->rank() == 3) absl::SleepFor(absl::Milliseconds(300));
      ASSERT_OK_AND_ASSIGN(const auto rest, job.Shrink(*all));
      ExpectWorks(*rest, {0, 3});
    }
    Meet(job, "end", 3);
  });
}

TEST_P(Shrink, RecoversFromAMistakeWithEveryRank) {
  Run([&](Job& job) {
    const Tensor uneven = Zeros(1 + job.world().rank());
    EXPECT_FALSE(job.world().Broadcast(uneven, 0).Wait().ok());
    ASSERT_OK_AND_ASSIGN(const auto again, job.Shrink(job.world()));
    ExpectWorks(*again, {0, 1, 2, 3});
  });
}

TEST_P(Shrink, WithATimeoutLeavesOutARankThatThenCannotGoOnAlone) {
  Run([&](Job& job) {
    Meet(job, "start");
    if (job.world().rank() == 2) {
      ASSERT_OK(job.store().Get("shrunk", absl::Hours(1)));
      EXPECT_THAT(job.Shrink(job.world(), absl::Seconds(1)),
                  FailsWith(kAborted, "have gone on without it"));
      return;
    }
    // Only rank 0 has a timeout, and not before the others have come.
    const bool first = job.world().rank() == 0;
    if (first) {
      ASSERT_FALSE(AwaitFailure(job.world()).ok());
    }
    ASSERT_OK_AND_ASSIGN(
        const auto rest,
        job.Shrink(job.world(), first ? absl::Seconds(3) : absl::Hours(1)));
    ExpectWorks(*rest, {0, 1, 3});
    ASSERT_OK(job.store().Set("shrunk", ""));
  });
}

TEST(ShrinkTest, TheTimeoutAlsoCoversARankThatStopsHalfWay) {
  RunJob({"", AsProcesses, "aab"}, [](Job& job) {
    ProcessGroup& world = job.world();
    Meet(job, "start");
    if (world.rank() == 1) {
      // The first step of Shrink, and no more.
      ASSERT_OK(world.control_channel()->AgreeOnSurvivors(false, absl::Hours(1),
                                                          false));
      Freeze();
    }
    ASSERT_OK_AND_ASSIGN(const auto rest, job.Shrink(world, absl::Seconds(2)));
    EXPECT_EQ(rest->size(), 2);
    EXPECT_OK(rest->Barrier().Wait());
  });
}

TEST(ShrinkTest, WithoutATimeoutALiveRankIsNamedAndNotDropped) {
  AsProcesses({"", AsProcesses, "aaa"}, [](JobOptions options) {
    if (options.rank == 0) options.timeout = absl::Seconds(5);
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    if (options.rank != 2) {
      const absl::Status status = job->Shrink(job->world()).status();
      EXPECT_THAT(status, FailsWith(kDeadlineExceeded, ": rank 2 ("));
      EXPECT_THAT(status, FailsWith(kDeadlineExceeded,
                                    "neither died nor called Shrink"));
    }
    Meet(*job, "end");
  });
}

TEST(ShrinkTest, NeedsAStoreThatSurvives) {
  const Layout layout = {
      .launch = AsProcesses, .clusters = "aab", .rank_zero_serves = true};
  for (const int victim : {0, 1}) {
    RunJob(layout, [&](Job& job) {
      ProcessGroup& world = job.world();
      if (world.rank() == victim) {
        // A rank that has made its world has said so here.
        ASSERT_OK(job.store().Wait({"1", "2"}, absl::Hours(1)));
        Die();
      }
      job.store().Set(world.rank() == 2 ? "2" : "1", "").IgnoreError();
      EXPECT_THAT(AwaitFailure(world), FailsWith(kUnavailable, "has died"));
      const auto rest = job.Shrink(world);
      if (victim == 0) {
        EXPECT_THAT(rest, FailsWith(kFailedPrecondition,
                                    "the survivors cannot agree without it"));
        return;
      }
      // Rank 0 keeps the store up for the new group as it did for the old.
      ASSERT_OK(rest);
      if (world.rank() == 0) return;
      absl::SleepFor(absl::Milliseconds(2500));
      EXPECT_OK(job.store().Set("late", ""));
    });
  }
}

}  // namespace
}  // namespace weft::testing
