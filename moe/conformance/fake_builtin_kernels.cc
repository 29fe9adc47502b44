// Sources come first in a link, so among a test's this takes the place of
// moe/builtin_kernels.cc. The fake runtime cannot run compiled kernels.

#include "absl/base/no_destructor.h"
#include "weft/moe/builtin_kernels.h"
#include "weft/moe/conformance/fake_kernels.h"
#include "weft/moe/host_kernels.h"

namespace weft::moe {

const Kernels* BuiltinKernels(const Device& device) {
  if (&device == &Device::Host()) return &HostKernels();
  static const absl::NoDestructor<testing::FakeKernels> kernels;
  return device.name().starts_with("cuda:") ? kernels.get() : nullptr;
}

}  // namespace weft::moe
