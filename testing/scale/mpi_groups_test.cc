// As groups_test.cc, under mpiexec with four processes.

#include "weft/base/testing.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/mpi_launch.h"
#include "weft/testing/scale/many_groups.h"

namespace weft::testing {
namespace {

TEST(ManyGroups, OnMpi) {
  RunJob({"", UnderMpiexec, "aaaa", "", {BackendKind::kMpi}}, CheckManyGroups);
}

}  // namespace
}  // namespace weft::testing
