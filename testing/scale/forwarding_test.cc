// The real backends, in groups large enough that they forward short calls.

#include "weft/base/testing.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/scale/census.h"

namespace weft::testing {
namespace {

void Check(const Layout& layout, int parts) {
  RunJob(layout,
         [&](Job& job) { EXPECT_OK(CheckEachCollective(job.world(), parts)); });
}

TEST(Forwarding, OnGloo) { Check({"", AsThreads, "abcdefghijk"}, 1); }

TEST(Forwarding, ThroughTheRelay) {
  Check({"", AsThreads, "abcdefghi", "", {}, /*relay=*/true}, 1);
}

TEST(Forwarding, AcrossHosts) {
  Check({"", AsThreads, "aaaaaaaaaaaa", "001233456678"}, 9);
}

}  // namespace
}  // namespace weft::testing
