// Gives a layout's ranks GPUs: Weft's own CUDA and NCCL code, on the fakes.

#ifndef WEFT_TESTING_HARNESS_FAKE_GPUS_H_
#define WEFT_TESTING_HARNESS_FAKE_GPUS_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "weft/testing/fakes/vendor.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/layout.h"

namespace weft::testing {

// `gpus` has a character for each rank: the digit of its GPU, or '-' for none.
// A cluster whose ranks each have their own uses NCCL, and any other stages.
//
// CUDA does not survive a fork, so ranks that are threads get a process of
// their own, and the test's can go on forking.
inline Layout WithFakeGpus(Layout layout, std::string gpus) {
  layout.vendor = [gpus = std::move(gpus)](int rank) {
    return gpus[rank] == '-'
               ? nullptr
               : std::make_shared<fake::Nvidia>(std::vector{gpus[rank] - '0'});
  };
  if (layout.launch == AsThreads) {
    layout.launch = [](const Layout& threads, const RankBody& body) {
      InAProcess([&] { AsThreads(threads, body); });
    };
  }
  return layout;
}

}  // namespace weft::testing

#endif  // WEFT_TESTING_HARNESS_FAKE_GPUS_H_
