// Holds one backend, which the build names in WEFT_TESTED_BACKEND, to the
// suite.

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "weft/testing/conformance/suite.h"

namespace weft::testing {
namespace {

Layout Flat(int size, Launch launch, bool rank_zero_serves = false) {
  return {
      .name = absl::StrCat(size, launch == AsThreads ? "Threads" : "Processes"),
      .launch = launch,
      .clusters = std::string(size, 'a'),
      .backends =
          {ParseBackendKind(std::getenv("WEFT_TESTED_BACKEND")).value()},
      .rank_zero_serves = rank_zero_serves};
}

WEFT_CONFORMANCE_SUITE(Results, Flat(1, AsThreads), Flat(2, AsProcesses),
                       Flat(3, AsThreads), Flat(4, AsProcesses, true),
                       Flat(5, AsThreads));
WEFT_CONFORMANCE_SUITE(Errors, Flat(3, AsThreads), Flat(4, AsProcesses));
WEFT_CONFORMANCE_SUITE(Deaths, Flat(3, AsProcesses),
                       Flat(4, AsProcesses, true));

}  // namespace
}  // namespace weft::testing
