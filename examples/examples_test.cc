// Runs the examples as a user would.

#include <filesystem>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/examples/text.h"
#include "weft/testing/harness/test_process.h"

namespace weft::examples {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;
using ::weft::testing::Lines;
using ::weft::testing::TestProcess;
using ::weft::testing::WriteTempFile;

std::string Repeat(std::string_view text, int times) {
  std::string result;
  for (int i = 0; i < times; ++i) result += text;
  return result;
}

// With a byte order mark and CRLF.
std::string WindowsText() {
  return "\uFEFF" +
         Repeat("Уток идёт поперёк основы.\r\n纬线穿过经线。\r\n", 8);
}

void ExpectAllChecksPass(TestProcess& run, int ranks) {
  EXPECT_EQ(run.Wait(), 0) << run.out() << run.err();
  EXPECT_THAT(run.out(), ContainsRegex(absl::StrCat("ok +", ranks, " of ",
                                                    ranks, " ranks")));
  EXPECT_THAT(run.out(), ContainsRegex("ok +the loss"));
  EXPECT_THAT(run.out(), ContainsRegex("ok +one process"));
}

TEST(HelloTest, AddsUpTheRanks) {
  TestProcess run({"tools/weft_run", "-n3", "examples/hello"});
  EXPECT_EQ(run.Wait(), 0) << run.err();
  EXPECT_THAT(Lines(run.out()),
              UnorderedElementsAre("[0] rank 0: the ranks add up to 3",
                                   "[1] rank 1: the ranks add up to 3",
                                   "[2] rank 2: the ranks add up to 3"));
}

TEST(TrainTest, LaunchesItselfAsTwoClusters) {
  TestProcess run({"examples/train", "--steps=40"});
  ExpectAllChecksPass(run, 4);
  EXPECT_THAT(run.out(), ContainsRegex("README and docs, over .*shm.*gloo"));
  EXPECT_THAT(run.out(), ContainsRegex("cluster 0, [^\n]*: ranks 0, 1, 2\n"));
  EXPECT_THAT(run.out(), ContainsRegex("cluster 1, [^\n]*: rank 3\n"));
}

// Ranks 0 and 3 lead their clusters, and 3 is all that its cluster has.
TEST(TrainTest, GoesOnWithoutAKilledRankAndStillMatchesOneProcess) {
  for (const int victim : {0, 3}) {
    TestProcess run(
        {"examples/train", "--steps=40", absl::StrCat("--kill-rank=", victim)});
    ExpectAllChecksPass(run, 3);
    EXPECT_THAT(run.out(),
                ContainsRegex(absl::StrCat("rank ", victim,
                                           " .* has died\n  3 ranks go on")));
  }
  TestProcess run({"examples/train", "--kill-rank=4"});
  run.ExpectExit(1, "not one of 4");
}

TEST(TrainTest, FindsAFileFromWhereBazelRunWasTyped) {
  const std::filesystem::path file = WriteTempFile(WindowsText());
  TestProcess run({"BUILD_WORKING_DIRECTORY=" + file.parent_path().string(),
                   "examples/train", "--steps=20", "--text", file.filename()});
  ExpectAllChecksPass(run, 4);
}

TEST(TrainTest, IsOneRankUnderALauncher) {
  const std::string file = WriteTempFile(WindowsText());
  for (const int ranks : {1, 3}) {
    TestProcess run({"tools/weft_run", absl::StrCat("-n", ranks),
                     "examples/train", "--steps=20", "--text", file});
    ExpectAllChecksPass(run, ranks);
  }
}

TEST(TrainTest, FailsIfTheModelHasNotLearned) {
  TestProcess run({"tools/weft_run", "-n2", "examples/train", "--steps=1",
                   "--text", WriteTempFile(WindowsText())});
  EXPECT_EQ(run.Wait(), 1);
  EXPECT_THAT(run.out(), HasSubstr("FAILED the loss"));
  EXPECT_THAT(run.err(), HasSubstr("try more --steps"));
}

TEST(TrainTest, SaysWhatIsWrongWithAText) {
  std::mt19937 random(1);
  std::string noise(50000, ' ');
  for (char& byte : noise) byte = static_cast<char>('a' + random() % 26);
  const std::pair<std::string, const char*> cases[] = {
      {testing::NewTempPath(), "No such file"},
      {::testing::TempDir(), "Is a directory"},
      {"/dev/null", "a pipe or a device"},
      {WriteTempFile(""), "is empty"},
      {WriteTempFile("Too short."), "too short, at 10 bytes"},
      {WriteTempFile(Repeat("a", 5000) + "\n"), "one repeated byte"},
      {WriteTempFile(noise), "random or compressed"}};
  for (const auto& [path, message] : cases) {
    TestProcess run({"examples/train", "--text", path});
    EXPECT_EQ(run.Wait(), 1);
    EXPECT_THAT(Lines(run.err()), ElementsAre(HasSubstr(message)));
    EXPECT_THAT(run.err(), HasSubstr(path));
  }
}

void ExpectMatchesOneProcess(TestProcess& run) {
  EXPECT_EQ(run.Wait(), 0) << run.out() << run.err();
  EXPECT_THAT(run.out(), ContainsRegex("ok +the first gradients"));
  EXPECT_THAT(run.out(), ContainsRegex("ok +the loss"));
  EXPECT_THAT(run.out(), ContainsRegex("ok +one process"));
}

TEST(TrainMoeTest, MatchesOneProcessAcrossTwoClusters) {
  TestProcess run({"examples/train_moe", "--steps=60"});
  ExpectMatchesOneProcess(run);
  EXPECT_THAT(run.out(), ContainsRegex("cluster 0, [^\n]*: ranks 0, 1, 2\n"));
  EXPECT_THAT(run.out(), HasSubstr("2 of 12 experts, of which a rank has 3"));
}

TEST(TrainMoeTest, MatchesOneProcessThroughARelay) {
  TestProcess run({"tools/weft_run", "-n4", "--clusters=2,2", "--relay",
                   "examples/train_moe", "--steps=20", "--text",
                   WriteTempFile(WindowsText())});
  ExpectMatchesOneProcess(run);
}

// Weft's own CUDA and NCCL code, on the fakes of the driver and of NCCL.
struct GpuCase {
  std::string variable;
  std::string ranks;
  std::string backend;
};
const GpuCase kGpuCases[] = {
    {"CUDA_VISIBLE_DEVICES=0", "0 on cuda:0, 1 on cuda:0, 2 on cuda:0",
     "over heter(shm, gloo):"},
    {"CUDA_VISIBLE_DEVICES=0,1,2", "0 on cuda:0, 1 on cuda:1, 2 on cuda:2",
     "over heter(nccl, gloo), with"}};

void ExpectGpusBesideACpu(const TestProcess& run, const GpuCase& gpus) {
  EXPECT_THAT(run.out(), HasSubstr(gpus.backend));
  EXPECT_THAT(run.out(), HasSubstr(": ranks " + gpus.ranks + "\n"));
  EXPECT_THAT(run.out(), ContainsRegex("cluster 1, [^\n]*: rank 3\n"));
}

TEST(OnGpusTest, TrainMatchesOneProcessOnOneGpuOrMany) {
  for (const GpuCase& gpus : kGpuCases) {
    TestProcess run({gpus.variable, "examples/train_on_fake", "--steps=40",
                     "--device", " CUDA"});
    ExpectAllChecksPass(run, 4);
    ExpectGpusBesideACpu(run, gpus);
  }
}

TEST(OnGpusTest, TrainMoeMatchesOneProcessOnOneGpuOrMany) {
  for (const GpuCase& gpus : kGpuCases) {
    TestProcess run({gpus.variable, "examples/train_moe_on_fake", "--steps=60",
                     "--device=cuda"});
    ExpectMatchesOneProcess(run);
    ExpectGpusBesideACpu(run, gpus);
  }
}

TEST(OnGpusTest, TrainGoesOnWithoutARankKilledOnNcclAlone) {
  TestProcess run({"tools/weft_run", "-n3", "--keep-going",
                   "examples/train_on_fake", "--steps=40", "--device=cuda",
                   "--kill-rank=1"});
  ExpectAllChecksPass(run, 2);
  EXPECT_THAT(run.out(), ContainsRegex("2 ranks go on .* over nccl, with"));
}

TEST(OnGpusTest, SaysWhatIsMissing) {
  TestProcess run(
      {"CUDA_VISIBLE_DEVICES=-1", "examples/train_on_fake", "--device=cuda"});
  EXPECT_NE(run.Wait(), 0);
  EXPECT_THAT(run.err(), HasSubstr("finds none with CUDA_VISIBLE_DEVICES"));
}

TEST(TextTest, SamplesAllOfALongFile) {
  const std::string block = Repeat("warp and weft ", 1000);
  ASSERT_OK_AND_ASSIGN(
      const Text text,
      LoadText(WriteTempFile(Repeat(block, 300) + Repeat("the end ", 5000))));
  EXPECT_EQ(text.bytes.size(), kLongestText);
  EXPECT_NE(text.bytes.find("the end"), std::string::npos);
  EXPECT_EQ(text.bytes.find('\0'), std::string::npos);
}

TEST(TextTest, UnigramEntropyIsInBits) {
  EXPECT_DOUBLE_EQ(UnigramEntropy("aabc"), 1.5);
}

}  // namespace
}  // namespace weft::examples
