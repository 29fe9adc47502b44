// What the conformance suite adds for a vendor: its devices, and the ways into
// CommRegistry. For layouts of one cluster, launched AsProcesses.

#ifndef WEFT_TESTING_CONFORMANCE_VENDOR_SUITE_H_
#define WEFT_TESTING_CONFORMANCE_VENDOR_SUITE_H_

#include "weft/testing/conformance/suite.h"

namespace weft::testing {

// For one rank.
class Devices : public Conformance {};

// For two ranks. The cases with several devices in a process need four.
class Rings : public Conformance {};

}  // namespace weft::testing

#endif  // WEFT_TESTING_CONFORMANCE_VENDOR_SUITE_H_
