#include "weft/testing/conformance/suite.h"
#include "weft/testing/harness/fake_gpus.h"

namespace weft::testing {
namespace {

WEFT_CONFORMANCE_SUITE(Large, Layout{"Shm", AsThreads, "aa"},
                       Layout{"Gloo", AsThreads, "aa", "01"},
                       Layout{"Heter", AsThreads, "abb"},
                       WithFakeGpus({"Nccl", AsThreads, "aa"}, "01"),
                       WithFakeGpus({"Staged", AsThreads, "aa"}, "0-"));

}  // namespace
}  // namespace weft::testing
