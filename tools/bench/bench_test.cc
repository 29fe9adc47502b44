// Tests weft_bench's expectations alone, and then the program under weft_run.

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/store/tcp_store_server.h"
#include "weft/testing/harness/test_process.h"
#include "weft/tools/bench/collective.h"
#include "weft/tools/bench/layout.h"
#include "weft/tools/bench/options.h"
#include "weft/tools/bench/pattern.h"
#include "weft/tools/bench/trial.h"
#include "weft/weft.h"

namespace weft::bench {
namespace {

using ::testing::_;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::weft::testing::FailsWith;
using ::weft::testing::TestProcess;
using ::weft::testing::Words;

using Strings = std::vector<std::string>;

Strings Bench(std::string_view launcher_flags, std::string_view flags) {
  return Words(absl::StrCat("tools/weft_run --no-prefix --grace 2m ",
                            launcher_flags, " -- tools/weft_bench ", flags));
}

std::vector<Strings> Rows(const TestProcess& run) {
  std::vector<Strings> rows;
  for (const std::string& line : testing::Lines(run.out())) {
    if (line[0] != '#') rows.push_back(Words(line));
  }
  return rows;
}

TEST(OptionsTest, TakesWhatPeopleType) {
  ASSERT_OK_AND_ASSIGN(
      const Options options,
      ParseOptions({"-b", "64 MiB", "-d", "Half, BF16", "-oPROD", "-r", " All",
                    "--collective=AllToAllV,reduce-scatter"}));
  EXPECT_EQ(options.min_bytes, 64 << 20);
  EXPECT_EQ(options.max_bytes, 64 << 20);
  EXPECT_THAT(options.dtypes, ElementsAre(DType::kFloat16, DType::kBFloat16));
  EXPECT_THAT(options.ops, ElementsAre(ReduceOp::kProduct));
  EXPECT_FALSE(options.root.has_value());
  ASSERT_EQ(options.collectives.size(), 2u);
  EXPECT_EQ(options.collectives[0].name, "all_to_all_v");
  EXPECT_EQ(options.collectives[1].name, "reduce_scatter");
}

TEST(OptionsTest, RefusalsNameTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"-b 2K -e 1K", "-b is 2048 bytes, more than -e at 1024"},
      {"-e 64 M", "\"M\" belongs to no option"},
      {"-e lots", "-e: \"lots\" is not a size"},
      {"-f 1", "-f: \"1\" is not a whole number from 2"},
      {"-n 0", "-n: \"0\""},
      {"-d complex", "-d: \"complex\""},
      {"-o xor", "not defined on float32"},
      {"--collective scan", "\"scan\" is not a collective"},
      {"--json=", "--json: the path is empty"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(ParseOptions(Words(line)),
                FailsWith(absl::StatusCode::kInvalidArgument, message));
  }
}

TEST(CollectiveTest, BusFactorsAreThoseOfNcclTests) {
  const std::pair<const char*, double> cases[] = {
      {"all_reduce", 1.5},  {"all_gather", 0.75}, {"reduce_scatter", 0.75},
      {"all_to_all", 0.75}, {"gather", 0.75},     {"scatter", 0.75},
      {"broadcast", 1},     {"reduce", 1},        {"sendrecv", 1}};
  for (const auto& [name, factor] : cases) {
    EXPECT_EQ(ParseCollective(name)->BusFactor(4), factor) << name;
  }
}

TEST(LayoutTest, UnevenPiecesDifferEachWay) {
  const Case c =
      Case{.collective = *ParseCollective("all_to_all_v"), .ranks = 3}.WithSize(
          250);
  EXPECT_EQ(c.bytes(), 240);
  EXPECT_THAT(Layout(c, 0).in_counts, ElementsAre(10, 20, 30));
  EXPECT_THAT(Layout(c, 0).out_counts, ElementsAre(10, 30, 20));
}

// The worst case: the type with the fewest bits, rounded after every step.
TEST(PatternTest, NothingRoundsHoweverManyRanksThereAre) {
  constexpr int kCount = 64;
  for (const ReduceOp op : {ReduceOp::kSum, ReduceOp::kProduct}) {
    for (const int ranks : {2, 5, 1000}) {
      const Pattern pattern(DType::kBFloat16, op, ranks, /*seed=*/0);
      const auto fill = [&](int source) {
        std::vector<BFloat16> values(kCount);
        pattern.Fill(source, 0, kCount,
                     reinterpret_cast<std::byte*>(values.data()));
        return values;
      };
      std::vector<BFloat16> result = fill(ranks - 1);
      for (int rank = ranks - 2; rank >= 0; --rank) {
        const std::vector<BFloat16> next = fill(rank);
        for (int i = 0; i < kCount; ++i) {
          const auto a = static_cast<float>(result[i]);
          const auto b = static_cast<float>(next[i]);
          result[i] = BFloat16(op == ReduceOp::kSum ? a + b : a * b);
        }
      }
      const std::vector<BFloat16> expected = fill(Pattern::kReduced);
      std::set<uint16_t> distinct;
      for (int i = 0; i < kCount; ++i) {
        EXPECT_EQ(result[i].bits(), expected[i].bits());
        distinct.insert(expected[i].bits());
      }
      EXPECT_GT(distinct.size(), 10u);
    }
  }
}

TEST(TrialTest, CountsUnwrittenAndDamagedElements) {
  ASSERT_OK_AND_ASSIGN(const auto job, Job::Create({}));
  for (const Collective& collective : AllCollectives()) {
    if (collective.kind == Kind::kBarrier || !collective.supports(false)) {
      continue;
    }
    SCOPED_TRACE(collective.name);
    Case c = {.collective = collective, .root = 0};
    if (collective.reduces()) c.op = ReduceOp::kSum;
    ASSERT_OK_AND_ASSIGN(
        Trial trial, Trial::Create(c.WithSize(80000), 0, /*in_place=*/false));
    ASSERT_OK(trial.Prepare(/*seed=*/0));
    EXPECT_EQ(trial.CountWrong().value(), 20000);
    ASSERT_OK(trial.Call(job->world()).Wait());
    EXPECT_EQ(trial.CountWrong().value(), 0);
    const Tensor& last = trial.outputs().back();
    static_cast<uint8_t*>(last.data())[last.nbytes() - 1] ^= 1;
    EXPECT_EQ(trial.CountWrong().value(), 1);
  }
}

// On the fakes of the driver and of NCCL.
TEST(ProgramTest, TakesDeviceTensorsForEveryCollective) {
  for (const auto& [visible, backend] :
       {std::pair("0", "shm"), {"0,1", "nccl, with shm for host memory"}}) {
    TestProcess run({absl::StrCat("CUDA_VISIBLE_DEVICES=", visible),
                     "tools/weft_run", "-n2", "tools/bench/bench_on_fake",
                     "--device=CUDA", "--collective=all", "-b64", "-e1M",
                     "-f128", "-n1", "-w0"});
    ASSERT_EQ(run.Wait(), 0) << run.out() << run.err();
    EXPECT_THAT(run.out(),
                HasSubstr(absl::StrCat("# backend ", backend, "  ")));
    EXPECT_THAT(run.out(), HasSubstr("  device cuda:0\n"));
    EXPECT_THAT(run.out(), HasSubstr("# Out of bounds values : 0 OK"));
  }
}

TEST(ProgramTest, PrintsTheColumnsOfNcclTests) {
  TestProcess run(Bench(
      "-n 3", "--collective ReduceScatter -b 1K -e 4K -f 4 -d int -o max"));
  ASSERT_EQ(run.Wait(), 0) << run.err();
  EXPECT_THAT(run.out(), HasSubstr("# backend shm  ranks 3  hosts 1"));
  EXPECT_THAT(run.out(),
              ContainsRegex("size +count +type +op +root +time +algbw +busbw"));
  EXPECT_THAT(Rows(run),
              ElementsAre(ElementsAre("1020", "85", "int32", "max", "-1", _, _,
                                      _, "0", _, _, _, "0"),
                          ElementsAre("4092", "341", "int32", "max", "-1", _, _,
                                      _, "0", _, _, _, "0")));
}

void SweepEveryCollectiveAndRoot(std::string_view topology) {
  TestProcess run(
      Bench(topology, "--collective all -r all -b 0 -e 256K -f 64 -n 1 -w 0"));
  ASSERT_EQ(run.Wait(), 0) << topology << "\n" << run.err();
  for (const Collective& collective : AllCollectives()) {
    EXPECT_THAT(run.out(), HasSubstr(absl::StrCat("# ", collective.name, " ")));
  }
  EXPECT_THAT(run.out(), HasSubstr("Out of bounds values : 0 OK"));
}

void SweepEveryTypeAndOperator(std::string_view topology, const char* header) {
  TestProcess run(Bench(topology, "-d all -o all -b 4K -e 4K -n 1 -w 0"));
  EXPECT_EQ(run.Wait(), 0) << run.out() << run.err();
  EXPECT_THAT(run.out(), ContainsRegex(header));
  // Eight integer types, ten floating ones without bitwise operators, and
  // bool.
  EXPECT_EQ(Rows(run).size(), 8u * 8 + 10 * 5 + 7);
}

TEST(ProgramTest, SweepsEverythingOnOneHost) {
  SweepEveryCollectiveAndRoot("-n 1");
  SweepEveryCollectiveAndRoot("-n 3");
  SweepEveryTypeAndOperator("-n 3", "# backend shm");
}

TEST(ProgramTest, SweepsEverythingAcrossClusters) {
  SweepEveryCollectiveAndRoot("--clusters 1,2");
  SweepEveryTypeAndOperator("--clusters 2,3", "# backend heter.* clusters 2");
}

TEST(ProgramTest, SpansNodes) {
  const std::string store = (*TcpStoreServer::Start({}))->endpoint().ToString();
  const auto node = [&](int number) {
    Strings command =
        Bench(absl::StrCat("-n ", number + 1, " --nodes 2 --store ", store,
                           " --node-rank ", number),
              "-e 1K");
    command.insert(command.begin(), {"WEFT_TOKEN=secret",
                                     absl::StrCat("WEFT_HOST=node", number)});
    return command;
  };
  TestProcess zero(node(0)), one(node(1));
  EXPECT_EQ(zero.Wait(), 0) << zero.err();
  EXPECT_EQ(one.Wait(), 0) << one.err();
  EXPECT_THAT(zero.out(), HasSubstr("ranks 3  hosts 2"));
}

TEST(ProgramTest, FailsOnWrongResults) {
  // With a seed each, the ranks make valid calls on data that nobody expects.
  const std::string json = testing::NewTempPath();
  TestProcess run({"tools/weft_run", "-n2", "--grace=2m", "sh", "-c",
                   "tools/weft_bench -e 64 --seed $WEFT_RANK --json " + json});
  EXPECT_EQ(run.Wait(), 1);
  EXPECT_THAT(run.out(), HasSubstr("FAILED"));
  EXPECT_THAT(run.err(), HasSubstr("elements were wrong"));
  EXPECT_THAT(testing::ReadFile(json), HasSubstr("\"ok\": false"));
}

TEST(ProgramTest, WritesJsonInWhichLabelsStayText) {
  const std::string json = testing::NewTempPath();
  TestProcess run({"WEFT_CLUSTER=a\"b\\\xff", "WEFT_HOST=007",
                   "tools/weft_bench", "-b1K", "-e1K", "--json", json});
  ASSERT_EQ(run.Wait(), 0) << run.err();
  for (const char* field :
       {R"("ok": true)", R"("host": "007")",
        "\"cluster\": \"a\\\"b\\\\\uFFFD\"", R"("size": 1024)",
        R"("op": "sum")", R"("root": null)", R"("wrong": 0)"}) {
    EXPECT_THAT(testing::ReadFile(json), HasSubstr(field));
  }
}

TEST(ProgramTest, RefusesBeforeMeasuring) {
  const std::pair<std::string, const char*> cases[] = {
      {"-e 4000T", "lower -e"},
      {"-r 2", "-r 2 is out of range"},
      {"--json " + testing::NewTempPath() + "/x", "--json: cannot write"}};
  for (const auto& [flags, message] : cases) {
    TestProcess run(Bench("-n 2", flags));
    EXPECT_EQ(run.Wait(), 1);
    EXPECT_THAT(run.err(), HasSubstr(message));
    EXPECT_EQ(run.out(), "");
  }
}

TEST(ProgramTest, SurvivorsAndTheLauncherNameAKilledRank) {
  TestProcess run(Bench("-n 3", "-n 1000000000"));
  constexpr std::string_view kRankOne = "rank  1  pid";
  ASSERT_TRUE(run.AwaitOut("rank  2  pid"));
  const std::string out = run.out();
  kill(std::stoi(out.substr(out.find(kRankOne) + kRankOne.size())), SIGKILL);
  EXPECT_EQ(run.Wait(), 128 + SIGKILL) << run.err();
  EXPECT_THAT(run.err(), ContainsRegex("\\[0] weft_bench: [^\n]*rank 1"));
  EXPECT_THAT(run.err(), ContainsRegex("\\[2] weft_bench: [^\n]*rank 1"));
}

}  // namespace
}  // namespace weft::bench
