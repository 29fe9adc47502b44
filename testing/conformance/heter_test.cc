#include "weft/testing/conformance/suite.h"

namespace weft::testing {
namespace {

using enum BackendKind;

const Layout kOnePlusOne = {"OnePlusOne", AsThreads, "ab"};
const Layout kTwoPlusThree = {
    "TwoPlusThree", AsProcesses, "aabbb", "", {kGloo, kShm}};
const Layout kOnePlusFour = {"OnePlusFourOnTwoHosts", AsThreads, "abbbb",
                             "00110"};
const Layout kThreeClusters = {"TwoPlusTwoPlusOne", AsThreads, "aabbc"};
const Layout kInterleaved = {"Interleaved", AsProcesses, "baba"};
const Layout kHosts = {"OneClusterOnTwoHosts", AsThreads, "aaa", "010"};

WEFT_CONFORMANCE_SUITE(Results, kOnePlusOne, kTwoPlusThree, kOnePlusFour,
                       kThreeClusters, kInterleaved, kHosts);
WEFT_CONFORMANCE_SUITE(Errors, kTwoPlusThree, kOnePlusFour, kThreeClusters,
                       kInterleaved);
WEFT_CONFORMANCE_SUITE(Deaths, kTwoPlusThree, kInterleaved);

}  // namespace
}  // namespace weft::testing
