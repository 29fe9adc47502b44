#include "weft/testing/conformance/mpi_launch.h"
#include "weft/testing/conformance/speed.h"

int main(int argc, char** argv) {
  return weft::testing::MeasureSpeed(argc, argv,
                                     {"mpi",
                                      weft::testing::UnderMpiexec,
                                      "aa",
                                      "",
                                      {weft::BackendKind::kMpi}});
}
