// The MoE suite on real GPUs, with the real kernels. One GPU is enough.

#include "weft/moe/conformance/suite.h"
#include "weft/testing/harness/gpus.h"

namespace weft::testing {
namespace {

Layout Staged() {
  return WithGpus({"TwoRanks", AsProcesses, "aa", "", {BackendKind::kShm}},
                  "gg");
}

WEFT_CONFORMANCE_SUITE(Moe, OnNccl(1), OnNccl(2), Staged(),
                       WithGpus({"GpusAndAHost", AsProcesses, "abc"}, "gg-"));
WEFT_CONFORMANCE_SUITE(MoeErrors, Staged());

}  // namespace
}  // namespace weft::testing
