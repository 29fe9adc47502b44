// Runs the comparison at tiny sizes, for its output and not for its figures.
// namespaces_test has the section that needs a link.

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/testing/harness/test_process.h"

namespace weft {
namespace {

using ::testing::ContainsRegex;
using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;
using ::weft::testing::TestProcess;

TEST(CompareTest, JudgesEveryCollectiveAndWritesItsFiles) {
  const std::string json = testing::NewTempPath();
  const std::string plot = testing::NewTempPath();
  TestProcess compare({"tools/compare", "--sections", "collectives", "--sizes",
                       "16,64K", "--rounds", "1", "--json", json, "--plot",
                       plot});
  ASSERT_EQ(compare.Wait(), 0) << compare.err();
  for (const std::string name :
       {"all_reduce", "reduce_scatter", "broadcast", "all_gather", "all_to_all",
        "send_recv", "all_reduce_4", "all_reduce_8", "gloo_2", "gloo_4",
        "mpi"}) {
    EXPECT_THAT(compare.out(),
                ContainsRegex("\n" + name + " +[0-9.]+x [^\n]*(met|MISSED)\n"));
    EXPECT_THAT(testing::ReadFile(json),
                HasSubstr("\"name\": \"" + name + '"'));
  }
  EXPECT_THAT(compare.out(),
              ContainsRegex("Weft +Open MPI +MPICH( +Intel MPI)? +ratio"));
  EXPECT_THAT(compare.out(), ContainsRegex("memcpy of 64 KiB +[0-9]"));
  EXPECT_THAT(compare.err(), HasSubstr("round 1 of 1"));
  EXPECT_THAT(testing::ReadFile(plot), HasSubstr(">all-to-all, 2 ranks<"));
  EXPECT_THAT(testing::ReadFile(plot), EndsWith("</svg>\n"));
}

TEST(CompareTest, JudgesAgainstAnotherBuild) {
  TestProcess compare({"tools/compare", "--cases", "in_place", "--sizes", "1K",
                       "--rounds", "1", "--baseline",
                       "tools/comparison/weft_worker"});
  ASSERT_EQ(compare.Wait(), 0) << compare.err();
  EXPECT_THAT(compare.out(), ContainsRegex("Weft +baseline +ratio"));
  EXPECT_THAT(compare.out(), ContainsRegex("\nin_place +[0-9.]+x +1.0x "));
}

TEST(CompareTest, JudgesEveryExtra) {
  TestProcess compare({"tools/compare", "--sections", " Extras", "--sizes",
                       "1K", "--rounds", "1"});
  ASSERT_EQ(compare.Wait(), 0) << compare.err();
  for (const std::string name :
       {"bfloat16", "float16", "fused", "mixed", "waiting", "start"}) {
    EXPECT_THAT(compare.out(),
                ContainsRegex("\n" + name + " +[0-9][^\n]*(met|MISSED)\n"));
  }
  EXPECT_THAT(compare.out(),
              ContainsRegex("a group of 16[^:]*gloo, rank 0 last +[0-9]"));
  EXPECT_THAT(compare.out(), Not(HasSubstr("broadcast")));
}

TEST(CompareTest, JudgesDispatchAndCombine) {
  TestProcess compare({"tools/compare", "--cases", "moe_128", "--rounds", "1"});
  ASSERT_EQ(compare.Wait(), 0) << compare.err();
  for (const std::string name : {"moe", "moe_copies"}) {
    EXPECT_THAT(compare.out(),
                ContainsRegex("\n" + name + " +[0-9][^\n]*(met|MISSED)\n"));
  }
}

TEST(CompareTest, NamesWhatIsWrongWithItsCommandLine) {
  TestProcess unknown({"tools/compare", "--cases", "all-reduce,gossip"});
  EXPECT_EQ(unknown.Wait(), 2);
  EXPECT_THAT(unknown.err(), HasSubstr("\"gossip\" is not one of floors, "));

  TestProcess odd({"tools/compare", "--sizes", "1K,100"});
  EXPECT_EQ(odd.Wait(), 2);
  EXPECT_THAT(odd.err(), HasSubstr("\"100\" is not a multiple of 16"));

  TestProcess unwritable({"tools/compare", "--json", "no/such/folder"});
  EXPECT_EQ(unwritable.Wait(), 1);
  EXPECT_THAT(unwritable.err(),
              HasSubstr("--json: cannot write \"no/such/folder\""));
}

}  // namespace
}  // namespace weft
