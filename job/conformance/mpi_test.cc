// Runs under mpiexec with five processes. Each runs every test, and the first
// few are the layout's ranks, on a communicator of the test's own.


#include "absl/strings/str_cat.h"
#include "weft/job/conformance/suite.h"
#include "weft/job/mpi.h"
#include "weft/process_group/mpi/environment.h"

namespace weft::testing {
namespace {

void UnderMpiexec(const Layout& layout, const RankBody& body) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm comm;
  MPI_Comm_split(MPI_COMM_WORLD, rank < layout.size() ? 0 : MPI_UNDEFINED, 0, &comm);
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

class MpiEnvironment : public ::testing::Environment {
  void SetUp() override {
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  }
  void TearDown() override { MPI_Finalize(); }
};
const auto* const kEnvironment = ::testing::AddGlobalTestEnvironment(new MpiEnvironment);

Layout Flat(int size) {
  return {absl::StrCat(size, "Processes"), UnderMpiexec, std::string(size, 'a'), "",
          {BackendKind::kMpi}};
}

const Layout kBesideShm = {"BesideShm", UnderMpiexec, "abaab", "", {BackendKind::kMpi}};

WEFT_CONFORMANCE_SUITE(Results, Flat(1), Flat(2), Flat(3), Flat(4), Flat(5), kBesideShm);
WEFT_CONFORMANCE_SUITE(Errors, Flat(3), kBesideShm);

// mpiexec ends the whole job when one process dies.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Deaths);

}  // namespace
}  // namespace weft::testing
