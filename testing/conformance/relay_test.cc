#include "weft/testing/conformance/suite.h"

namespace weft::testing {
namespace {

Layout Relayed(Layout layout) {
  layout.relay = true;
  return layout;
}

const Layout kOnePlusOne = Relayed({"OnePlusOne", AsThreads, "ab"});
const Layout kTwoPlusThree = Relayed({"TwoPlusThree", AsThreads, "aabbb"});
const Layout kOnePlusFour = Relayed({"OnePlusFour", AsProcesses, "abbbb"});
const Layout kThreeClusters =
    Relayed({"TwoPlusTwoPlusOne", AsProcesses, "aabbc"});
const Layout kInterleaved = Relayed({"Interleaved", AsThreads, "baba"});

WEFT_CONFORMANCE_SUITE(Results, kOnePlusOne, kTwoPlusThree, kOnePlusFour,
                       kThreeClusters, kInterleaved);
WEFT_CONFORMANCE_SUITE(Errors, kTwoPlusThree, kOnePlusFour, kThreeClusters,
                       kInterleaved);
WEFT_CONFORMANCE_SUITE(Deaths, kOnePlusFour, kThreeClusters);

}  // namespace
}  // namespace weft::testing
