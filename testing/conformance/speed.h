// The benchmarks that every backend has: each collective at several sizes,
// timed on rank 0 while the other ranks follow.
//
//   int main(int argc, char** argv) {
//     return weft::testing::MeasureSpeed(argc, argv, {"shm", AsProcesses,
//     "aa"});
//   }

#ifndef WEFT_TESTING_CONFORMANCE_SPEED_H_
#define WEFT_TESTING_CONFORMANCE_SPEED_H_

#include "weft/testing/harness/layout.h"

namespace weft::testing {

// Takes Google Benchmark's flags, and returns the exit code.
int MeasureSpeed(int argc, char** argv, const Layout& layout);

}  // namespace weft::testing

#endif  // WEFT_TESTING_CONFORMANCE_SPEED_H_
