// Holds real devices to the suite, for each SDK that the program was built
// with:
//
//   tools/bazel run --config=hccl //testing/conformance:hardware_test
//
// A runtime does not survive a fork, so this process never starts one.

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/job/vendors.h"
#include "weft/moe/conformance/suite.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/vendor_suite.h"
#include "weft/testing/harness/process.h"

namespace weft::testing {
namespace {

struct VendorDevices {
  const KnownVendor& known;
  int count;
};

int CountDevices(const KnownVendor& known) {
  Process child = Process::Fork([&] {
    const absl::StatusOr<int> count = known.Link().value()->CountDevices();
    if (!count.ok()) std::cerr << count.status().message() << "\n";
    return std::min(count.value_or(0), 255);
  });
  return std::max(child.Wait(), 0);
}

// NVIDIA's have the GPU bundle.
const std::vector<VendorDevices>& BuiltIn() {
  static const std::vector<VendorDevices> all = [] {
    std::vector<VendorDevices> found;
    for (const KnownVendor& known : KnownVendors()) {
      if (known.backend == BackendKind::kNccl || !known.Link().ok()) continue;
      found.push_back({known, CountDevices(known)});
    }
    return found;
  }();
  return all;
}

// Cluster 'a' has the devices, and its ranks come first. Their number is a
// power of two, so that an average is exact however it is worked out.
std::vector<Layout> Layouts(const std::vector<std::string>& shapes) {
  std::vector<Layout> layouts;
  for (const auto& [known, count] : BuiltIn()) {
    for (const std::string& clusters : shapes) {
      const int needed = static_cast<int>(std::ranges::count(clusters, 'a'));
      layouts.push_back(
          {.name = absl::StrCat(Name(known.backend), "_", clusters),
           .launch = AsProcesses,
           .clusters = clusters,
           .backends = {known.backend},
           .vendor =
               [known = known, needed](int rank) {
                 return rank < needed ? known.Link().value() : nullptr;
               },
           .real_hardware = true,
           .skip = count < needed
                       ? absl::StrCat("it needs ", needed, " devices")
                       : ""});
    }
  }
  if (layouts.empty()) {
    layouts.push_back(
        {.name = "None",
         .skip = "built with no vendor's SDK: see docs/vendors.md"});
  }
  return layouts;
}

// Or a missing driver would pass, with everything skipped.
TEST(Hardware, EachVendorThatIsBuiltInHasACard) {
  if (BuiltIn().empty()) GTEST_SKIP() << Layouts({})[0].skip;
  for (const auto& [known, count] : BuiltIn())
    EXPECT_GT(count, 0) << known.maker;
}

#define WEFT_ON_HARDWARE(suite, all)                          \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::ValuesIn(all), \
                           ::testing::PrintToStringParamName())

WEFT_ON_HARDWARE(Devices, Layouts({"a"}));
WEFT_ON_HARDWARE(Rings, Layouts({"aa"}));
WEFT_ON_HARDWARE(Results, Layouts({"a", "aa", "aaaa", "aabb"}));
WEFT_ON_HARDWARE(Errors, Layouts({"aaaa", "abb"}));
WEFT_ON_HARDWARE(Deaths, Layouts({"aaaa", "aab"}));
WEFT_ON_HARDWARE(Large, Layouts({"aa"}));
WEFT_ON_HARDWARE(Moe, Layouts({"aa", "aab"}));
WEFT_ON_HARDWARE(MoeErrors, Layouts({"aa"}));
WEFT_ON_HARDWARE(MoeRings, Layouts({"aa"}));
WEFT_ON_HARDWARE(MoeLocalRings, Layouts({"aa"}));

}  // namespace
}  // namespace weft::testing
