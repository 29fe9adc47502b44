#include "weft/job/options.h"

#include <map>
#include <string>

#include "weft/base/testing.h"

namespace weft {
namespace {

using Variables = std::map<std::string, std::string>;

absl::StatusOr<JobOptions> Read(const Variables& variables) {
  return JobOptions::FromVariables([&](const char* name) -> const char* {
    const auto found = variables.find(name);
    return found == variables.end() ? nullptr : found->second.c_str();
  });
}

void ExpectRank(const Variables& variables, int rank, int size) {
  ASSERT_OK_AND_ASSIGN(const JobOptions options, Read(variables));
  EXPECT_EQ(options.rank, rank);
  EXPECT_EQ(options.world_size, size);
}

TEST(JobOptions, TheInnermostLauncherGivesTheRank) {
  Variables variables = {{"SLURM_NTASKS", "9"}, {"WEFT_RANK", " "}};
  ExpectRank(variables, 0, 1);
  variables["SLURM_PROCID"] = "0";  // As in a batch script.
  ExpectRank(variables, 0, 1);
  variables["SLURM_STEP_NUM_TASKS"] = "8";
  ExpectRank(variables, 0, 8);
  variables["SLURM_PROCID"] = "7";
  ExpectRank(variables, 7, 8);
  variables.insert({{"PMI_RANK", "6"}, {"PMI_SIZE", "7"}});
  ExpectRank(variables, 6, 7);
  variables.insert(
      {{"OMPI_COMM_WORLD_RANK", "4"}, {"OMPI_COMM_WORLD_SIZE", "5"}});
  ExpectRank(variables, 4, 5);
  variables.insert({{"RANK", "2"}, {"WORLD_SIZE", "3"}});
  ExpectRank(variables, 2, 3);
  variables["WEFT_RANK"] = " 1\r";
  variables["WEFT_WORLD_SIZE"] = "2 ";
  ExpectRank(variables, 1, 2);
}

TEST(JobOptions, CaseAndSpacesDoNotMatter) {
  ASSERT_OK_AND_ASSIGN(const JobOptions options,
                       Read({{"WEFT_BACKEND", " GLOO\r"},
                             {"WEFT_TIMEOUT", "5 M"},
                             {"WEFT_STORE", " [::1]:29500 "},
                             {"WEFT_STORE_EXTERNAL", "True"},
                             {"WEFT_TOKEN", "Secret\n"}}));
  EXPECT_EQ(options.backend, BackendKind::kGloo);
  EXPECT_EQ(options.timeout, absl::Minutes(5));
  EXPECT_EQ(options.store, (Endpoint{"::1", 29500}));
  EXPECT_TRUE(options.store_is_external);
  EXPECT_EQ(options.token, "Secret");
}

TEST(JobOptions, QuotesDoNotMatter) {
  ASSERT_OK_AND_ASSIGN(const JobOptions options,
                       Read({{"WEFT_RANK", "'1'"},
                             {"WEFT_WORLD_SIZE", "\"2\""},
                             {"WEFT_CLUSTER", "\"east\"\r"},
                             {"WEFT_RELAY", "\"\""},
                             {"WEFT_STORE", "'tcp://node:1'"},
                             {"WEFT_PORTS", "'7-9'"},
                             {"WEFT_TOKEN", "'Secret'"}}));
  EXPECT_EQ(options.rank, 1);
  EXPECT_EQ(options.cluster, "east");
  EXPECT_EQ(options.relay, std::nullopt);
  EXPECT_EQ(options.store, (Endpoint{"node", 1}));
  EXPECT_EQ(options.ports, (PortRange{7, 9}));
  EXPECT_EQ(options.token, "Secret");
}

TEST(JobOptions, MasterAddrIsTorchrunsStoreOrElseRankZeros) {
  Variables variables = {{"RANK", "0"},
                         {"WORLD_SIZE", "2"},
                         {"MASTER_ADDR", "::1"},
                         {"MASTER_PORT", "29500"}};
  EXPECT_EQ(Read(variables)->store, (Endpoint{"::1", 29500}));
  variables["TORCHELASTIC_USE_AGENT_STORE"] = "True";
  EXPECT_EQ(Read(variables)->store, std::nullopt);
  EXPECT_EQ(Read(variables)->torchrun_store, (Endpoint{"::1", 29500}));
  variables["TORCHELASTIC_RESTART_COUNT"] = "1";  // Each agent has its own.
  EXPECT_EQ(Read(variables)->name, "");
  variables["WEFT_STORE"] = "node:1";
  EXPECT_EQ(Read(variables)->torchrun_store, std::nullopt);
}

TEST(JobOptions, AnErrorNamesTheVariableAndWhatItTakes) {
  const std::pair<Variables, std::string> cases[] = {
      {{{"WEFT_RANK", "1"}}, "WEFT_RANK is set but WEFT_WORLD_SIZE is not"},
      {{{"WORLD_SIZE", "2"}}, "WORLD_SIZE is set but RANK is not"},
      {{{"WEFT_RANK", "2"}, {"WEFT_WORLD_SIZE", "2"}},
       "WEFT_RANK: \"2\" is not a whole number from 0 to 1"},
      {{{"PMI_RANK", "0"}, {"PMI_SIZE", "99999999999"}},
       "PMI_SIZE: \"99999999999\""},
      {{{"WEFT_BACKEND", "glue"}},
       "WEFT_BACKEND: \"glue\" is not a backend: expected one of"},
      {{{"WEFT_TIMEOUT", "soon"}}, "WEFT_TIMEOUT: \"soon\" is not a timeout"},
      {{{"SLURM_PROCID", "1"}, {"SLURM_NTASKS", "2"}},
       "SLURM_PROCID is set but SLURM_STEP_NUM_TASKS is not"},
      {{{"WEFT_PORTS", "many"}}, "WEFT_PORTS: \"many\" is not a range"},
      {{{"WEFT_STORE", "node"}}, "WEFT_STORE: "},
      {{{"WEFT_RELAY", "node:99999"}}, "WEFT_RELAY: "},
      {{{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "node"}},
       "MASTER_PORT"},
  };
  for (const auto& [variables, text] : cases) {
    EXPECT_THAT(Read(variables),
                testing::FailsWith(absl::StatusCode::kInvalidArgument, text));
  }
}

}  // namespace
}  // namespace weft
