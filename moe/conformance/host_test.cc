// The MoE suite in host memory: on shared memory, Gloo and heter.

#include "weft/moe/conformance/suite.h"

namespace weft::testing {
namespace {

using enum BackendKind;

const Layout kAlone = {"Alone", AsThreads, "a"};
const Layout kOnShm = {"Shm", AsProcesses, "aaa", "", {kShm}};
const Layout kOnGloo = {"Gloo", AsThreads, "aaa", "", {kGloo}};
const Layout kOnePlusOne = {"OnePlusOne", AsThreads, "ab"};
const Layout kUnequal = {"OnePlusThree", AsProcesses, "abbb", "0010"};
const Layout kInterleaved = {"ThreeInterleaved", AsThreads, "bacab"};
const Layout kRelayed = {.name = "InterleavedByRelay",
                         .launch = AsThreads,
                         .clusters = "ababb",
                         .relay = true};

WEFT_CONFORMANCE_SUITE(Moe, kAlone, kOnShm, kOnGloo, kOnePlusOne, kUnequal,
                       kInterleaved, kRelayed);
WEFT_CONFORMANCE_SUITE(MoeErrors, kOnShm, kOnGloo, kUnequal, kRelayed);

}  // namespace
}  // namespace weft::testing
