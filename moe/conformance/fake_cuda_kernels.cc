// The fake runtime cannot run compiled kernels. Sources come first in a link,
// so among a test's this also wins over the definition of a build with CUDA.

#include "absl/base/no_destructor.h"
#include "weft/moe/conformance/fake_kernels.h"
#include "weft/moe/kernels/builtin_kernels.h"

namespace weft::moe {

const Kernels& LinkedCudaKernels() {
  static const absl::NoDestructor<testing::FakeKernels> kernels;
  return *kernels;
}

}  // namespace weft::moe
