// Holds the CUDA device, NCCL's backend, staging and heter to the suite, on the
// fakes of the driver and of NCCL.

#include "weft/testing/conformance/suite.h"
#include "weft/testing/harness/fake_gpus.h"

namespace weft::testing {
namespace {

const Layout kOne = WithFakeGpus({"NcclAlone", AsThreads, "a"}, "0");
const Layout kThree = WithFakeGpus({"Nccl3Threads", AsThreads, "aaa"}, "012");
const Layout kFour = WithFakeGpus({"Nccl4Forked", AsProcesses, "aaaa"}, "3012");
const Layout kStaged =
    WithFakeGpus({"StagedBesideAHost", AsProcesses, "aaa"}, "0-0");
const Layout kStagedGloo = WithFakeGpus(
    {"StagedOnGloo", AsThreads, "aa", "", {BackendKind::kGloo}}, "01");
// NCCL in two clusters, and the host alone in a third.
const Layout kHeter =
    WithFakeGpus({"NcclInClusters", AsProcesses, "abacb"}, "301-2");
// One cluster has NCCL, and the other stages.
const Layout kMixed = WithFakeGpus({.name = "NcclBesideStagedByRelay",
                                    .launch = AsThreads,
                                    .clusters = "abb",
                                    .relay = true},
                                   "011");

WEFT_CONFORMANCE_SUITE(Results, kOne, kThree, kFour, kStaged, kStagedGloo,
                       kHeter, kMixed);
WEFT_CONFORMANCE_SUITE(Errors, kThree, kStaged, kHeter);
WEFT_CONFORMANCE_SUITE(Deaths, kFour, kStaged, kHeter);
WEFT_CONFORMANCE_SUITE(Launches, kFour);

}  // namespace
}  // namespace weft::testing
