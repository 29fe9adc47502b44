// Runs under mpiexec with five processes. Each runs every test.

#include <mpi.h>

#include "absl/strings/str_cat.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/harness/mpi_launch.h"

namespace weft::testing {
namespace {

// Here the program starts and ends MPI. In //tools:launchers_test, Weft does.
class MpiEnvironment : public ::testing::Environment {
  void SetUp() override {
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  }
  void TearDown() override { MPI_Finalize(); }
};
const auto* const kEnvironment =
    ::testing::AddGlobalTestEnvironment(new MpiEnvironment);

Layout Flat(int size) {
  return {absl::StrCat(size, "Processes"),
          UnderMpiexec,
          std::string(size, 'a'),
          "",
          {BackendKind::kMpi}};
}

const Layout kBesideShm = {
    "BesideShm", UnderMpiexec, "abaab", "", {BackendKind::kMpi}};

WEFT_CONFORMANCE_SUITE(Results, Flat(1), Flat(2), Flat(3), Flat(4), Flat(5),
                       kBesideShm);
WEFT_CONFORMANCE_SUITE(Errors, Flat(3), kBesideShm);
WEFT_CONFORMANCE_SUITE(Large, Flat(2));

// mpiexec ends the whole job when one process dies.
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Deaths);

}  // namespace
}  // namespace weft::testing
