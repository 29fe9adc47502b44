// Holds real GPUs and NCCL to the suite. One GPU is enough.

#include "weft/moe/conformance/suite.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/harness/gpus.h"

namespace weft::testing {
namespace {

Layout Clusters() {
  return WithGpus({"TwoGpuClustersAndAHost",
                   AsProcesses,
                   "abc",
                   "",
                   {BackendKind::kNccl, BackendKind::kNccl}},
                  "gg-");
}

Layout Staged() {
  return WithGpus(
      {"StagedBesideAHost", AsProcesses, "aa", "", {BackendKind::kShm}}, "g-");
}

Layout TwoGpus() {
  Layout layout = OnNccl(2);
  if (CountGpus() == 1) layout.skip = "it needs 2 GPUs";
  return layout;
}

// NCCL averages by multiplying, which is exact for a power of two.
WEFT_CONFORMANCE_SUITE(Results, OnNccl(1), OnNccl(CountGpus() < 4 ? 2 : 4),
                       Clusters(), Staged());
WEFT_CONFORMANCE_SUITE(Errors, OnNccl(4), Clusters());
WEFT_CONFORMANCE_SUITE(Deaths, OnNccl(3), Clusters());
WEFT_CONFORMANCE_SUITE(Launches, OnNccl(3));
WEFT_CONFORMANCE_SUITE(MoeRings, OnNccl(2));
WEFT_CONFORMANCE_SUITE(MoeLocalRings, TwoGpus());

}  // namespace
}  // namespace weft::testing
