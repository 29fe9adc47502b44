// As forwarding_test.cc, under mpiexec with nine processes.

#include "weft/base/testing.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/mpi_launch.h"
#include "weft/testing/scale/census.h"

namespace weft::testing {
namespace {

TEST(Forwarding, OnMpi) {
  RunJob({"", UnderMpiexec, "aaaaaaaaa", "", {BackendKind::kMpi}},
         [](Job& job) { EXPECT_OK(CheckEachCollective(job.world(), 1)); });
}

}  // namespace
}  // namespace weft::testing
