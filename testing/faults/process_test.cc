// Weft in someone else's process, which forks, exits and runs out of things.

#include "weft/testing/harness/process.h"

#include <atomic>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/no_new_threads.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/store/tcp_store.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/faults/layouts.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using enum absl::StatusCode;

class InAProcess : public Conformance {
 protected:
  void Launch(const RankBody& body) { AsProcesses(GetParam(), body); }
};
INSTANTIATE_TEST_SUITE_P(, InAProcess, ::testing::ValuesIn(EveryTransport()),
                         ::testing::PrintToStringParamName());

TEST_P(InAProcess, EveryCallInAForkedChildIsAnErrorThatHarmsNothing) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor value = Zeros(1);
    const Work pending = world.Recv(Zeros(1), world.rank(), {.async = true});
    Process child = Process::Fork([&] {
      const auto refused = FailsWith(kFailedPrecondition, "forked child");
      EXPECT_THAT(pending.Wait(), refused);
      EXPECT_THAT(world.Barrier().Wait(), refused);
      EXPECT_THAT(world.Broadcast(value, 0, {.async = true}).Wait(), refused);
      EXPECT_THAT(world.Send(value, 0).Wait(), refused);
      EXPECT_THAT(world.History(), refused);
      EXPECT_THAT(job.NewGroup("child", {world.rank()}), refused);
      EXPECT_THAT(job.Shrink(world), refused);
      EXPECT_FALSE(job.store().Set("key", "").ok());
      world.Abort("from a child");
      return HasFailure() ? 1 : 0;
    });
    EXPECT_EQ(child.Wait(), 0);
    EXPECT_OK(world.Send(value, world.rank()).Wait());
    EXPECT_OK(pending.Wait());
    Trial(world, GetParam(), {.count = 70000}).Verify();
  });
}

// AsProcesses fails the test if a rank crashes on its way out.
TEST_P(InAProcess, ExitWithCallsInFlightIsADeathAndNoCrash) {
  for (const int leaver : {0, 3}) {
    Run([leaver](Job& job) {
      ProcessGroup& world = job.world();
      Meet(job, "start");
      const Tensor values = Zeros(1 << 20);
      absl::Status status;
      for (int call = 0; status.ok(); ++call) {
        const Work work =
            world.AllReduce(values, values, ReduceOp::kSum, {.async = true});
        if (world.rank() == leaver && call == 2) std::exit(0);
        status = work.Wait();
      }
      EXPECT_THAT(std::string(status.message()),
                  ContainsRegex(absl::StrCat("rank ", leaver, " .* has died")));
    });
  }
}

TEST_P(InAProcess, AJobInAStaticVariableLeavesAtExit) {
  Launch([](const JobOptions& options) {
    static std::unique_ptr<Job> job;
    ASSERT_OK_AND_ASSIGN(job, Job::Create(options));
    if (options.rank == 0) {
      EXPECT_THAT(job->world().Recv(Zeros(1), kAnySource).Wait(),
                  FailsWith(kFailedPrecondition, "every other rank has left"));
    }
    std::exit(HasFailure() ? 1 : 0);
  });
}

TEST_P(InAProcess, GroupsAreDestroyedInOppositeOrdersAfterADeath) {
  Run([](Job& job) {
    std::unique_ptr<ProcessGroup> groups[2];
    for (auto& group : groups) {
      ASSERT_OK_AND_ASSIGN(group, job.Split(job.world(), "twin", 0));
    }
    const int rank = job.world().rank();
    const Work work = groups[0]->Send(Zeros(1 << 20), 0, {.async = true});
    Meet(job, "start");
    if (rank == 0) Die();
    groups[rank % 2].reset();
    groups[1 - rank % 2].reset();
    EXPECT_THAT(work.Wait(), FailsWith(kUnavailable, "rank 0 ("));
  });
}

TEST_P(InAProcess, AbortEndsCallsThoughEveryPeerIsStopped) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    Meet(job, "start");
    if (world.rank() != 1) Freeze();
    const Tensor values = Zeros(4 << 20);
    const Work send = world.Send(Zeros(4 << 20), 0, {.async = true});
    const auto aborter =
        After(absl::Milliseconds(100), [&] { world.Abort("enough"); });
    EXPECT_THAT(world.AllReduce(values, values, ReduceOp::kSum).Wait(),
                FailsWith(kAborted, "enough"));
    EXPECT_THAT(send.Wait(), FailsWith(kAborted, "enough"));
  });
}

// A group takes no descriptor, but on Gloo the first call to each of the three
// peers does.
TEST_P(InAProcess, RunningOutOfDescriptorsIsAnErrorOnEveryRankAndLeaksNone) {
  for (const int poor : {0, 3}) {
    Run([poor](Job& job) {
      ProcessGroup& world = job.world();
      const bool uses_gloo = absl::StrContains(world.backend_name(), "gloo");
      const int64_t descriptors = CountDescriptors();
      Meet(job, "start");
      int failures = 0;
      for (int room = 0;; ++room) {
        ASSERT_LT(room, 40);
        std::optional<DescriptorLimit> few;
        if (world.rank() == poor)
          few.emplace(DescriptorLimit::WithRoomFor(room));
        ASSERT_OK_AND_ASSIGN(const auto group,
                             job.NewGroup("tight", {0, 1, 2, 3}));
        const Tensor values = Zeros(70000);
        absl::Status status =
            group->AllReduce(values, values, ReduceOp::kSum).Wait();
        status.Update(group->Barrier().Wait());
        few.reset();
        Meet(job, absl::StrCat("tried ", room));
        if (status.ok()) break;
        ++failures;
        EXPECT_THAT(status.message(), HasSubstr("ulimit -n")) << room;
      }
      EXPECT_EQ(failures > 0, uses_gloo);
      EXPECT_TRUE(Eventually([&] {
        return CountDescriptors() <= descriptors + (uses_gloo ? 3 : 0);
      }));

      const auto use_a_group = [&] {
        ASSERT_OK_AND_ASSIGN(const auto group, job.Split(world, "more", 0));
        Trial(*group, GetParam(), {.count = 70000}).Verify();
        EXPECT_OK(group->Barrier().Wait());  // Nobody reads its slab now.
      };
      use_a_group();
      const size_t segments = SegmentSizes().size();
      use_a_group();
      EXPECT_TRUE(
          Eventually([&] { return SegmentSizes().size() <= segments; }));
    });
  }
}

// Likewise for what a job takes once: its shared memory and its relay.
TEST_P(InAProcess, RunningOutOfDescriptorsWhileJoiningIsAnErrorOnEveryRank) {
  const auto joined = MakeShared<std::atomic<int>>();
  for (int room = 0; *joined == 0; ++room) {
    ASSERT_LT(room, 40);
    Launch([&](const JobOptions& options) {
      std::optional<DescriptorLimit> few;
      // The others cannot hear of a rank that does not reach the store.
      if (options.rank == 3)
        few.emplace(DescriptorLimit::WithRoomFor(room + 1));
      const auto job = Job::Create(options);
      few.reset();
      if (job.ok()) {
        ++*joined;
      } else {
        EXPECT_THAT(job.status().message(), HasSubstr("ulimit -n")) << room;
      }
    });
  }
  EXPECT_EQ(*joined, GetParam().size());
}

TEST_P(InAProcess, ANewGroupNeedsNoThread) {
  Run([](Job& job) {
    std::optional<NoNewThreads> none;
    if (job.world().rank() == 1) none.emplace();
    ASSERT_OK_AND_ASSIGN(const auto group, job.NewGroup("tight", {0, 1, 2, 3}));
    EXPECT_OK(group->Barrier().Wait());
    EXPECT_OK(job.world().Barrier().Wait());
  });
}

TEST(InAProcessTest, AReportHasOnlyTheMessagesThatAThreadWaitsFor) {
  AsThreads({"", AsThreads, "a"}, [](const JobOptions& options) {
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    const auto keys =
        JobKeys(TcpStore::Connect({*options.store, options.token}).value(), "");
    const auto waits = [&] {
      return QueryStatus(*keys, {})
          .value()
          .at(0)
          .report.value()
          .groups.at(0)
          .waiting.size();
    };
    const Work receive = job->world().Recv(Zeros(1), 0, {.async = true});
    EXPECT_EQ(waits(), 0);
    const std::jthread waiter([&] { EXPECT_OK(receive.Wait()); });
    EXPECT_TRUE(Eventually([&] { return waits() == 1; }));
    EXPECT_OK(job->world().Send(Zeros(1), 0).Wait());
  });
}

TEST_P(InAProcess, MakingAGroupSaysWhereTheAbsentRanksAre) {
  Launch([](JobOptions options) {
    if (options.rank == 0) options.timeout = absl::Seconds(5);
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    ASSERT_OK(job->world().Barrier().Wait());
    Meet(*job, "start");
    if (options.rank == 3) Freeze();
    if (options.rank != 2) {
      const absl::Status status = job->NewGroup("late", {3, 2, 1, 0}).status();
      EXPECT_THAT(status, FailsWith(kDeadlineExceeded,
                                    "ranks 0 and 1 did not arrive in 5s"));
      EXPECT_THAT(
          std::string(status.message()),
          ContainsRegex("rank 0 .job rank 3, .* does not respond.*rank 1 .job "
                        "rank 2, .* is alive and last finished barrier #1"));
    }
    Meet(*job, "end", 3);
    job->world().Abort("or leaving would wait for the stopped rank");
  });
}

TEST(InAProcessTest, AProgressQueryThatEndsWellDoesNotMuddleTheNext) {
  RunJob({"", AsProcesses, "aab"}, [](Job& job) {
    ProcessGroup& world = job.world();
    Meet(job, "start");
    // The progress query is sent two seconds before the deadline.
    if (world.rank() == 1) Pause(absl::Milliseconds(2200));
    const absl::Status slow =
        world.Barrier({.timeout = absl::Seconds(4)}).Wait();
    ASSERT_OK(slow);
    if (world.rank() != 2) {
      const absl::Status status =
          world.Barrier({.timeout = absl::Seconds(4)}).Wait();
      EXPECT_THAT(
          std::string(status.message()),
          ContainsRegex(
              R"(4s; rank 2 \([^)]*\) is alive and last finished barrier #1( \(rep|$))"));
    }
    Meet(job, "end");
  });
}

}  // namespace
}  // namespace weft::testing
