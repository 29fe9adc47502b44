// The MoE suite on MPI. Runs under mpiexec with three processes.

#include "weft/moe/conformance/suite.h"
#include "weft/testing/harness/mpi_launch.h"

namespace weft::testing {
namespace {

const Layout kOnMpi = {"Mpi", UnderMpiexec, "aaa", "", {BackendKind::kMpi}};
const Layout kInACluster = {
    "MpiInACluster", UnderMpiexec, "aba", "", {BackendKind::kMpi}};

WEFT_CONFORMANCE_SUITE(Moe, kOnMpi, kInACluster);
WEFT_CONFORMANCE_SUITE(MoeErrors, kOnMpi);

}  // namespace
}  // namespace weft::testing
