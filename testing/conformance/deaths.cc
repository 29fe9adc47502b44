// The group's timeout is an hour, so these pass only if the death is seen.

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/harness/process.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;
using enum absl::StatusCode;

void ExpectNames(const absl::Status& status, absl::StatusCode code, int rank,
                 const std::string& fate) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_THAT(
      std::string(status.message()),
      ContainsRegex(absl::StrCat("rank ", rank, R"( \([^)]*\),? )", fate)));
}

absl::Status SumUntilFailure(ProcessGroup& group, const CallOptions& options) {
  const Tensor values = Zeros(4 << 20);
  absl::Status status;
  while (status.ok()) {
    status = group.AllReduce(values, values, ReduceOp::kSum, options).Wait();
  }
  return status;
}

TEST_P(Deaths, SurvivorsNameARankKilledInMidTransfer) {
  for (int victim = 0; victim < GetParam().size(); ++victim) {
    Run([victim](Job& job) {
      ProcessGroup& world = job.world();
      std::jthread killer;
      if (world.rank() == victim) {
        killer = After(absl::Milliseconds(50 + 13 * victim), Die);
      }
      ExpectNames(SumUntilFailure(world, {.async = world.rank() % 2 == 0}),
                  kUnavailable, victim, "has died");
    });
  }
}

// No rank looks at a call's status before it queues the next reader.
TEST_P(Deaths, AStreamReadsEachCallsWholeResultOrPoison) {
  if (!GetParam().vendor) GTEST_SKIP() << "it takes an accelerator";
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    constexpr int64_t kCount = 300000;
    constexpr int32_t kPoison = -1;
    const int32_t sum = world.size() * 0x01010101;
    const Tensor ones = Filled(kCount, DType::kInt32, 1);
    std::jthread killer;
    absl::Status status;
    while (status.ok()) {
      Values out(std::vector<int32_t>(kCount, 7));
      const Work work = world.AllReduce(ones, out, ReduceOp::kSum,
                                        {.async = true, .run_on_stream = true});
      const std::vector<int32_t>& seen = out.Read();
      status = work.Wait();
      if (out.tensor().on_host()) continue;
      EXPECT_EQ(std::ranges::count(seen, seen[0]), kCount);
      EXPECT_TRUE(seen[0] == sum || (seen[0] == kPoison && !status.ok()));
      if (world.rank() > 0 || killer.joinable()) continue;
      killer = After(absl::Milliseconds(40), Die);
    }
    ExpectNames(status, kUnavailable, 0, "has died");

    Values message(std::vector<int32_t>(3, 7));
    EXPECT_FALSE(world.Recv(message, 0, {.run_on_stream = true}).Wait().ok());
    EXPECT_EQ(message.Read()[2], message.tensor().on_host() ? 7 : kPoison);
  });
}

TEST_P(Deaths, OnlyTheGroupsOfTheDeadRankFail) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    ASSERT_OK_AND_ASSIGN(const auto rest,
                         job.Split(world, "rest", world.rank() == 1 ? 1 : 0));
    Meet(job, "split");
    if (world.rank() == 1) Die();
    const Tensor value = Zeros(1);
    ExpectNames(world.Recv(value, kAnySource).Wait(), kUnavailable, 1,
                "has died");
    Trial(*rest, GetParam(), {.count = 70000}).Verify();
  });
}

TEST_P(Deaths, SurvivorsShrinkAndGoOn) {
  Run([](Job& job) {
    Meet(job, "start");
    if (job.world().rank() == 1) Die();
    ExpectNames(SumUntilFailure(job.world(), {}), kUnavailable, 1, "has died");
    ASSERT_OK_AND_ASSIGN(const auto rest, job.Shrink(job.world()));
    ASSERT_EQ(rest->size(), GetParam().size() - 1);
    Trial(*rest, GetParam(), {.count = 70000}).Verify();
  });
}

TEST_P(Deaths, ADeathEndsTheMakingOfAGroup) {
  Run([](Job& job) {
    Meet(job, "start");
    if (job.world().rank() == 1) {
      absl::SleepFor(absl::Milliseconds(50));
      Die();
    }
    if (job.world().rank() > 2) return;
    ExpectNames(job.NewGroup("late", {0, 1, 2}).status(), kUnavailable, 1,
                "has died");
  });
}

TEST_P(Deaths, AStoppedRankIsNamedAtTheDeadline) {
  for (const int victim : {0, 2}) {
    Run([victim](Job& job) {
      Meet(job, "start");
      std::jthread freezer;
      if (job.world().rank() == victim) {
        freezer = After(absl::Milliseconds(200), Freeze);
      }
      ExpectNames(SumUntilFailure(job.world(), {.timeout = absl::Seconds(2)}),
                  kDeadlineExceeded, victim,
                  "(which serves .*)?does not respond");
    });
  }
}

TEST_P(Deaths, AStoppedRankIsNamedByOneThatWaitsForAnother) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    Meet(job, "start");
    if (world.rank() == 2) Freeze();
    const Tensor value = Zeros(1);
    const Work work = world.rank() == 0
                          ? world.Recv(value, 1, {.timeout = absl::Seconds(1)})
                          : world.Recv(value, 2);
    ExpectNames(work.Wait(), kDeadlineExceeded, 2, "does not respond");
  });
}

// It stops with messages half way in both directions, and more to come.
TEST_P(Deaths, AStoppedRankHoldsUpOnlyItsOwnSends) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    ASSERT_OK_AND_ASSIGN(const auto pair, job.NewGroup("pair", {0, 1}));
    const auto bytes = [](int64_t count, char fill) {
      const Tensor tensor = Tensor::Empty(DType::kUint8, {count}).value();
      std::memset(tensor.data(), fill, count);
      return tensor;
    };
    const int rank = world.rank();
    if (rank == 0 || rank == 2) {
      (void)world.SendRecv({{bytes(64 << 20, 1), 2 - rank}},
                           {{bytes(64 << 20, 0), 2 - rank}}, {.async = true});
      ASSERT_OK(world
                    .SendRecv({{bytes(1, 1), 2 - rank, 1}},
                              {{bytes(1, 0), 2 - rank, 1}})
                    .Wait());
    }
    Meet(job, "under way");
    if (rank == 2) Freeze();
    for (int i = 0; rank == 0 && i < 300; ++i) {
      (void)world.Send(bytes(i % 2 == 0 ? 4 : 60000, 1), 2,
                       {.tag = 2, .async = true});
    }
    for (ProcessGroup* group : {&world, pair.get()}) {
      for (const int64_t count : {4, 5 << 20}) {
        if (rank > 1) break;
        const Tensor got = bytes(count, 9);
        EXPECT_OK(
            group->SendRecv({{bytes(count, rank), 1 - rank}}, {{got, 1 - rank}})
                .Wait());
        EXPECT_EQ(std::ranges::count(BytesIn(got), std::byte(1 - rank)), count);
      }
    }
    if (pair != nullptr) {
      EXPECT_OK(pair->Barrier().Wait());
    }
    Meet(job, "exchanged", world.size() - 1);
    world.Abort("rank 2 will not go on");
  });
}

TEST_P(Deaths, ForkedChildrenNeitherDisturbARankNorHideItsDeath) {
  GetParam().launch(GetParam(), [](const JobOptions& options) {
    ASSERT_OK_AND_ASSIGN(auto job, Job::Create(options));
    Process child = Process::Fork([&] {
      job.reset();
      return 0;
    });
    EXPECT_EQ(child.Wait(), 0);
    Trial(job->world(), GetParam(), {.count = 70000}).Verify();

    // Unlike a Process, this one outlives its rank, until the test has ended.
    const pid_t test = getppid();
    if (options.rank == 1 && fork() == 0) {
      close(STDOUT_FILENO);
      close(STDERR_FILENO);
      while (kill(test, 0) == 0) absl::SleepFor(absl::Milliseconds(100));
      _exit(0);
    }
    Meet(*job, "forked");
    if (options.rank == 1) Die();
    ExpectNames(job->world().Barrier().Wait(), kUnavailable, 1, "has died");
  });
}

TEST_P(Deaths, AHandledSignalChangesNothing) {
  Run([](Job& job) {
    struct sigaction action =
        {};  // Without SA_RESTART, so waits are interrupted.
    action.sa_handler = [](int) {};
    sigaction(SIGUSR1, &action, nullptr);
    const std::jthread pest([target =
                                 pthread_self()](const std::stop_token& stop) {
      for (; !stop.stop_requested(); absl::SleepFor(absl::Milliseconds(1))) {
        pthread_kill(target, SIGUSR1);
      }
    });
    ASSERT_OK_AND_ASSIGN(const auto group,
                         job.Split(job.world(), "pestered", 0));
    if (group->rank() == 0) absl::SleepFor(absl::Milliseconds(50));
    Trial(*group, GetParam(), {.count = 1000000}).Verify();
  });
}

}  // namespace
}  // namespace weft::testing
