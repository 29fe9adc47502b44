#include "weft/testing/harness/mpi_launch.h"

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/job/mpi.h"
#include "weft/process_group/mpi/environment.h"

namespace weft::testing {

void UnderMpiexec(const Layout& layout, const RankBody& body) {
  ASSERT_OK(mpi::Initialize());
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm comm;
  MPI_Comm_split(MPI_COMM_WORLD, rank < layout.size() ? 0 : MPI_UNDEFINED, 0,
                 &comm);
  if (comm != MPI_COMM_NULL) {
    SCOPED_TRACE(absl::StrCat("on rank ", rank));
    const JobOptions wrapped = JobOptionsFromMpi(comm).value();
    ASSERT_EQ(wrapped.world_size, layout.size()) << "too few processes";
    JobOptions options = layout.OptionsFor(wrapped.rank);
    options.mpi = wrapped.mpi;
    options.single_host = true;
    body(options);
    MPI_Comm_free(&comm);
  }
  // MPI_Barrier would have the idle processes spin.
  MPI_Request request;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  mpi::Poll([&] {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    return done != 0;
  });
}

}  // namespace weft::testing
