// Runs a test's ranks in the processes that mpiexec has started.

#ifndef WEFT_TESTING_HARNESS_MPI_LAUNCH_H_
#define WEFT_TESTING_HARNESS_MPI_LAUNCH_H_

#include "weft/testing/harness/layout.h"

namespace weft::testing {

// Every process calls this. The first few are the layout's ranks, on a
// communicator of their own, and the rest wait for them.
void UnderMpiexec(const Layout& layout, const RankBody& body);

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_MPI_LAUNCH_H_
