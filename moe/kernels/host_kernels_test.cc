#include "weft/moe/kernels/host_kernels.h"

#include <vector>

// clang-format off
#include "weft/tensor/reduce/reduce_targets.h"
#include "hwy/targets.h"
// clang-format on

#include "weft/moe/conformance/kernel_suite.h"

namespace weft::testing {
namespace {

std::vector<KernelSubject> EachInstructionSet() {
  std::vector<KernelSubject> subjects;
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    subjects.push_back(
        {hwy::TargetName(target), &moe::HostKernels(),
         [target](Device*&) { hwy::SetSupportedTargetsForTest(target); }});
  }
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(, KernelTest,
                         ::testing::ValuesIn(EachInstructionSet()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::testing
