#include "weft/job/conformance/fake_gpus.h"
#include "weft/job/conformance/suite.h"

namespace weft::testing {
namespace {

WEFT_CONFORMANCE_SUITE(Large, Layout{"Shm", AsThreads, "aa"},
                       Layout{"Gloo", AsThreads, "aa", "01"},
                       Layout{"Heter", AsThreads, "abb"},
                       WithFakeGpus({"Nccl", AsThreads, "aa"}, "01"),
                       WithFakeGpus({"Staged", AsThreads, "aa"}, "0-"));

}  // namespace
}  // namespace weft::testing
