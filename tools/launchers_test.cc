// One program, started in each way that people start ranks. torchrun has a test
// of its own, since it needs PyTorch.

#include <cstdlib>
#include <list>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"
#include "weft/tools/launch/test_process.h"

namespace weft {
namespace {

using launch::TestProcess;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

constexpr char kBench[] = "tools/weft_bench_mpi";

Words Sweep(Words start, const std::string& program = kBench) {
  start.insert(start.end(), {program, "--collective", "all", "-b", "8", "-e",
                             "512K", "-f", "256", "-n", "2", "-w", "1"});
  return start;
}

Words Mpiexec(const std::string& variable) {
  return {variable, "job/conformance/mpiexec.sh", std::getenv("MPIEXEC"), "-n",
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
  ExpectByHand("SLURM_PROCID",
               {"SLURM_NTASKS=3", "SLURM_JOB_ID=17", store, "WEFT_TOKEN=t"});
  ExpectByHand("RANK", {"WORLD_SIZE=3", "MASTER_ADDR=127.0.0.1",
                        absl::StrCat("MASTER_PORT=", port.endpoint().port)});
}

}  // namespace
}  // namespace weft
