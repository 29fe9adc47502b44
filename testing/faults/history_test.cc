#include <filesystem>
#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "nlohmann/json.hpp"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/harness/test_process.h"

namespace weft::testing {
namespace {

using Json = nlohmann::json;
using ::testing::HasSubstr;

Json HistoryOf(const ProcessGroup& group,
               HistoryFormat format = HistoryFormat::kJson) {
  return Json::parse(group.History(format).value());
}

Json WithoutTimes(Json entries) {
  for (Json& entry : entries) {
    EXPECT_GE(entry["duration_us"], 0);
    entry.erase("start_us");
    entry.erase("duration_us");
  }
  return entries;
}

TEST(HistoryTest, ListsCallsAndMessagesFinishedOrNot) {
  RunJob({"", AsThreads, "aa"}, [](Job& job) {
    // Quotes, a control character, and a byte that is not UTF-8.
    ASSERT_OK_AND_ASSIGN(const auto group,
                         job.NewGroup("\"a\"\n\\\xff", {0, 1}));
    const Tensor values = Zeros(5);
    const int64_t before = absl::ToUnixMicros(absl::Now() - absl::Seconds(1));
    ASSERT_OK(group->Reduce(values, values, ReduceOp::kMax, 1).Wait());
    if (group->rank() == 1) {
      ASSERT_OK(group->Send(values, 0, {.tag = 7}).Wait());
      Meet(job, "read");
      ASSERT_OK(group->Barrier().Wait());
      return;
    }
    ASSERT_OK(group->Recv(values, kAnySource, {.tag = 7}).Wait());
    const Work barrier = group->Barrier({.async = true});
    EXPECT_TRUE(Eventually(
        [&] { return HistoryOf(*group)["collectives"].size() == 2; }));

    Json history = HistoryOf(*group);
    EXPECT_EQ(history["group"], "\"a\"\n\\\uFFFD");
    EXPECT_EQ(history["backend"], "shm");
    EXPECT_EQ(history["error"], nullptr);
    EXPECT_GT(history["collectives"][0]["start_us"], before);
    EXPECT_EQ(WithoutTimes(history["collectives"]), Json::parse(R"([
        {"name": "reduce", "sequence": 1, "form": "even", "dtype": "float32",
         "count": 5, "op": "max", "root": 1, "state": "done"},
        {"name": "barrier", "sequence": 2, "form": "even", "state": "running"}
    ])"));
    EXPECT_EQ(WithoutTimes(history["messages"]), Json::parse(R"([
        {"name": "recv", "peer": 1, "tag": 7, "dtype": "float32", "count": 5,
         "state": "done"}
    ])"));
    Meet(job, "read");
    ASSERT_OK(barrier.Wait());
  });
}

// A viewer needs the slices of one track to follow each other.
TEST(HistoryTest, ATraceShowsStepsInsideAndAcrossThatOverlap) {
  RunJob({"", AsThreads, "aabb"}, [](Job& job) {
    ProcessGroup& world = job.world();
    const Work first = world.Recv(Zeros(1), world.rank(), {.async = true});
    const Work second = world.Recv(Zeros(1), world.rank(), {.async = true});
    const Tensor values = Zeros(8 << 20);
    ASSERT_OK(world.Barrier().Wait());
    ASSERT_OK(world.AllReduce(values, values, ReduceOp::kSum).Wait());
    ASSERT_OK(world.Barrier().Wait());

    const Json trace = HistoryOf(world, HistoryFormat::kTrace);
    std::map<int, std::string> names;
    std::map<int, int64_t> ends;
    std::map<std::string, std::vector<std::pair<int64_t, int64_t>>> slices;
    for (const Json& event : trace["traceEvents"]) {
      const int track = event["tid"];
      if (event["name"] == "thread_name") names[track] = event["args"]["name"];
      if (event["ph"] != "X") continue;
      const int64_t start = event["ts"];
      EXPECT_GE(start, ends[track]) << event;
      ends[track] = start + event["dur"].get<int64_t>();
      slices[names.at(track)].emplace_back(start, ends[track]);
    }
    EXPECT_EQ(slices["world: collectives"].size(), 3);
    EXPECT_EQ(slices["messages"].size(), 2);

    int32_t overlaps = 0;
    for (const auto& [start, end] : slices["inside, on shm"]) {
      for (const auto& across : slices["across, on gloo"]) {
        if (start < across.second && across.first < end) ++overlaps;
      }
    }
    const Tensor total = Tensor::Borrow(absl::MakeSpan(&overlaps, 1));
    ASSERT_OK(world.AllReduce(total, total, ReduceOp::kSum).Wait());
    EXPECT_GT(overlaps, 0);
  });
}

TEST(HistoryTest, EveryRankLeavesADumpOnFailureTheAbsentOneToo) {
  const std::filesystem::path folder = NewTempPath() + "/new folder";
  AsProcesses({"", AsProcesses, "aab"}, [&](JobOptions options) {
    options.dump_directory = folder;
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    ASSERT_OK_AND_ASSIGN(const auto group, job->NewGroup("../up", {0, 1, 2}));
    ASSERT_OK(group->Broadcast(Zeros(1), 0).Wait());
    Meet(*job, "start");
    if (options.rank != 1) {
      EXPECT_FALSE(
          group->Barrier({.timeout = absl::Milliseconds(300)}).Wait().ok());
    }
    EXPECT_TRUE(Eventually([&] { return !group->status().ok(); }));
    Meet(*job, "end");
  });

  std::map<int, Json> dumps;
  int traces = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    const Json json = Json::parse(std::ifstream(file.path()));
    if (json.contains("traceEvents")) {
      ++traces;
    } else {
      dumps[json["rank"]] = json;
      EXPECT_EQ(json["group"], "../up");
      EXPECT_THAT(json["error"].get<std::string>(),
                  HasSubstr("last finished broadcast #1"));
    }
  }
  EXPECT_EQ(traces, 3);
  EXPECT_EQ(dumps[1]["collectives"].size(), 1);
  EXPECT_EQ(dumps.size(), 3);
}

TEST(HistoryTest, AFolderThatCannotBeMadeIsRefusedAtTheStart) {
  EXPECT_THAT(
      Job::Create({.dump_directory = "/dev/null/dumps"}).status().message(),
      HasSubstr("WEFT_DUMP_DIR /dev/null/dumps: Not a directory"));
}

}  // namespace
}  // namespace weft::testing
