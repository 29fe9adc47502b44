// One program, started in each way that people start ranks. torchrun has a test
// of its own, since it needs PyTorch.

#include <csignal>
#include <cstdlib>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"
#include "weft/testing/harness/test_process.h"

namespace weft {
namespace {

using ::testing::HasSubstr;
using ::weft::testing::TestProcess;
using Words = std::vector<std::string>;

constexpr char kBench[] = "tools/weft_bench_mpi";

Words Sweep(Words start, const std::string& program = kBench) {
  start.insert(start.end(), {program, "--collective", "all", "-b", "8", "-e",
                             "512K", "-f", "256", "-n", "2", "-w", "1"});
  return start;
}

Words Mpiexec(const std::string& variable) {
  return {variable, "testing/harness/mpiexec.sh", std::getenv("MPIEXEC"), "-n",
          "3"};
}

void ExpectSuccess(TestProcess& process, const std::string& backend) {
  EXPECT_EQ(process.Wait(), 0) << process.err();
  EXPECT_THAT(process.out(), HasSubstr("# backend " + backend + "  ranks 3"));
}

// Starts the last rank first.
void ExpectByHand(const std::string& rank_name, const Words& variables) {
  std::list<TestProcess> ranks;
  for (int rank = 2; rank >= 0; --rank) {
    Words start = variables;
    start.push_back(absl::StrCat(rank_name, "=", rank));
    ranks.emplace_front(Sweep(start));
  }
  ExpectSuccess(ranks.front(), "shm");
  for (TestProcess& rank : ranks) EXPECT_EQ(rank.Wait(), 0) << rank.err();
}

TEST(Launchers, WeftRun) {
  TestProcess run(Sweep({"tools/weft_run", "-n", "3", "--"}));
  ExpectSuccess(run, "shm");
}

TEST(Launchers, FourWeftRunsAtOnceDoNotClash) {
  std::list<TestProcess> runs;
  while (runs.size() < 4) {
    runs.emplace_back(Words{"tools/weft_run", "-n", "3", "--",
                            "tools/weft_bench", "-e", "1K"});
  }
  for (TestProcess& run : runs) ExpectSuccess(run, "shm");
}

// Four ranks run `script`, in which $gather joins the job and never finishes.
Words Script(Words flags, const std::string& script) {
  flags.insert(flags.begin(),
               {"gather=tools/weft_bench --collective gather -n 1000000000",
                "tools/weft_run", "-n", "4"});
  flags.insert(flags.end(), {"--", "sh", "-c", script});
  return flags;
}

// The three stay in the job, stopped, so only the launcher can end the wait.
TEST(Launchers, WeftRunEndsARankThatWaitsInAGatherForThreeThatFailed) {
  const testing::GateFile gate;
  TestProcess run(
      Script({"--grace", "100ms"},
             absl::StrCat("[ $WEFT_RANK = 0 ] && exec $gather; $gather & ",
                          gate.Await(), "kill -STOP $!; exit 5")));
  ASSERT_TRUE(run.AwaitOut("# backend"));
  gate.Open();
  EXPECT_EQ(run.Wait(), 5);
  EXPECT_THAT(testing::Lines(run.err()).back(),
              ::testing::ContainsRegex("rank [123] .* exited with code 5"));
}

TEST(Launchers, CtrlCEndsWeftRunDuringRendezvousOrACollective) {
  for (const auto& [script, sign] :
       {std::pair("[ $WEFT_RANK = 3 ] || exec $gather; sleep 0.3; echo late; "
                  "exec sleep 600",
                  "late"),
        std::pair("exec $gather", "# backend")}) {
    TestProcess run(Script({"--restarts", "3"}, script));
    ASSERT_TRUE(run.AwaitOut(sign));
    run.Signal(SIGINT);
    EXPECT_EQ(run.Wait(), 128 + SIGINT);
    EXPECT_THAT(run.err(), ::testing::Not(HasSubstr("restart")));
  }
}

TEST(Launchers, WeftRunRestartsAJobThatWasKilledInACollective) {
  const testing::GateFile gate;
  TestProcess run(Script(
      {"--restarts", "1", "--relay", "--clusters", "2,2"},
      absl::StrCat("[ $WEFT_ATTEMPT = 1 ] && exec tools/weft_bench -e 1K; "
                   "[ $WEFT_RANK = 2 ] || exec $gather; $gather & ",
                   gate.Await(), "kill -KILL $! $$")));
  ASSERT_TRUE(run.AwaitOut("# backend"));
  gate.Open();
  run.ExpectExit(0, "restart 1 of 1");
}

TEST(Launchers, MpiexecNeedsNoSettings) {
  TestProcess automatic(Sweep(Mpiexec("WEFT_BACKEND=")));
  ExpectSuccess(automatic, "shm");
  TestProcess over_mpi(Sweep(Mpiexec("WEFT_BACKEND=MPI")));
  ExpectSuccess(over_mpi, "mpi");
}

TEST(Launchers, MpiexecWithAProgramThatLacksMpi) {
  TestProcess lost(Sweep(Mpiexec("WEFT_STORE="), "tools/weft_bench"));
  EXPECT_NE(lost.Wait(), 0);
  EXPECT_THAT(lost.err(), HasSubstr("Set WEFT_STORE on every rank"));

  const testing::ReservedPort port;
  TestProcess told(Sweep(Mpiexec("WEFT_STORE=" + port.endpoint().ToString()),
                         "tools/weft_bench"));
  ExpectSuccess(told, "shm");
}

TEST(Launchers, ByHandWithWeftsSlurmsOrPyTorchsVariables) {
  const testing::ReservedPort port;
  const std::string store = "WEFT_STORE=" + port.endpoint().ToString();
  ExpectByHand("WEFT_RANK", {"WEFT_WORLD_SIZE=3", store});
  ExpectByHand("SLURM_PROCID", {"SLURM_STEP_NUM_TASKS=3", "SLURM_JOB_ID=17",
                                store, "WEFT_TOKEN=t"});
  ExpectByHand("RANK", {"WORLD_SIZE=3", "MASTER_ADDR=127.0.0.1",
                        absl::StrCat("MASTER_PORT=", port.endpoint().port)});
}

TEST(Launchers, AProgramThatABatchScriptRunsDirectlyIsAWorldOfOne) {
  TestProcess run(Sweep({"SLURM_PROCID=0", "SLURM_NTASKS=3", "SLURM_JOB_ID=17"},
                        "tools/weft_bench"));
  EXPECT_EQ(run.Wait(), 0) << run.err();
  EXPECT_THAT(run.out(), HasSubstr("# backend solo  ranks 1"));
}

}  // namespace
}  // namespace weft
