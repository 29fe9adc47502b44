#include "weft/testing/conformance/speed.h"
#include "weft/testing/harness/mpi_launch.h"

int main(int argc, char** argv) {
  return weft::testing::MeasureSpeed(argc, argv,
                                     {"mpi",
                                      weft::testing::UnderMpiexec,
                                      "aa",
                                      "",
                                      {weft::BackendKind::kMpi}});
}
