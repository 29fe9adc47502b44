#include "weft/base/testing.h"
#include "weft/testing/harness/fake_gpus.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/scale/many_groups.h"

namespace weft::testing {
namespace {

class ManyGroups : public ::testing::TestWithParam<Layout> {};

TEST_P(ManyGroups, ShareTheJobsThreadsDescriptorsAndMemory) {
  RunJob(GetParam(), CheckManyGroups);
}

INSTANTIATE_TEST_SUITE_P(
    , ManyGroups,
    ::testing::Values(Layout{.name = "Shm2",
                             .launch = AsProcesses,
                             .clusters = "aa",
                             .rank_zero_serves = true},
                      Layout{"Shm8", AsProcesses, "aaaaaaaa"},
                      Layout{"Gloo", AsProcesses, "abc"},
                      Layout{.name = "Relay",
                             .launch = AsProcesses,
                             .clusters = "ab",
                             .relay = true},
                      Layout{.name = "ShmAndRelay",
                             .launch = AsProcesses,
                             .clusters = "aabb",
                             .relay = true},
                      WithFakeGpus({"Nccl", AsProcesses, "aa"}, "01")),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace weft::testing
