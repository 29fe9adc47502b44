// The MoE suite on real GPUs, with the real kernels. One GPU is enough.

#include "weft/moe/conformance/suite.h"
#include "weft/testing/harness/gpus.h"

namespace weft::testing {
namespace {

Setting Staged() {
  return {
      WithGpus({"TwoRanks", AsProcesses, "aa", "", {BackendKind::kShm}}, "gg")};
}

WEFT_MOE_SUITE(Moe, Setting{OnNccl(1)}, Setting{OnNccl(2)}, Staged(),
               Setting{WithGpus({"GpusAndAHost", AsProcesses, "abc"}, "gg-")});
WEFT_MOE_SUITE(MoeErrors, Staged());

}  // namespace
}  // namespace weft::testing
