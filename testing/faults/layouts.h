// The ways of linking four processes that every fault is tried on.

#ifndef WEFT_TESTING_FAULTS_LAYOUTS_H_
#define WEFT_TESTING_FAULTS_LAYOUTS_H_

#include <vector>

#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/layout.h"

namespace weft::testing {

inline std::vector<Layout> EveryTransport() {
  return {
      {"Shm", AsProcesses, "aaaa"},
      {"Gloo", AsProcesses, "aaaa", "", {BackendKind::kGloo}},
      {"Heter", AsProcesses, "aabb"},
      {.name = "Relay",
       .launch = AsProcesses,
       .clusters = "abab",
       .relay = true},
  };
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_FAULTS_LAYOUTS_H_
