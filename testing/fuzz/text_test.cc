// Fuzzes what people type, and the records that ranks and launchers leave in
// the store. An endpoint that comes of it is only parsed, never resolved or
// dialled.

#include <algorithm>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "weft/base/parse.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/job/bootstrap/fake_launcher_store.h"
#include "weft/job/bootstrap/location.h"
#include "weft/job/bootstrap/meeting.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/job/job.h"
#include "weft/job/membership/rank_info.h"
#include "weft/job/options.h"
#include "weft/net/endpoint.h"
#include "weft/net/test_sockets.h"
#include "weft/store/tcp_store.h"
#include "weft/store/tcp_store_server.h"
#include "weft/tensor/dtype.h"
#include "weft/tensor/reduce.h"
#include "weft/testing/fuzz/fuzzer.h"
#include "weft/tools/bench/options.h"
#include "weft/tools/launch/nodes.h"
#include "weft/tools/launch/options.h"

namespace weft::testing {
namespace {

using Strings = std::vector<std::string>;

// A refusal blames the input, and says why.
template <typename T>
bool Accepted(const absl::StatusOr<T>& result) {
  if (result.ok()) return true;
  EXPECT_EQ(result.status().code(), absl::StatusCode::kInvalidArgument);
  EXPECT_NE(result.status().message(), "");
  return false;
}

// What `parse` takes can be printed and read back, and spaces change nothing.
template <typename Parse, typename Print>
void FuzzRoundTrip(Strings examples, Parse parse, Print print) {
  Fuzz(10000, std::move(examples), [&](const std::string& input, Random&) {
    const auto value = parse(input);
    EXPECT_EQ(parse(" " + input + "\r\n").ok(), value.ok());
    if (!Accepted(value)) return false;
    const auto again = parse(print(*value));
    EXPECT_TRUE(again.ok() && *again == *value) << print(*value);
    return true;
  });
}

TEST(Fuzz, Integers) {
  FuzzRoundTrip(
      {"0", "+17", "-3", "4096"},
      [](std::string_view text) {
        absl::StatusOr<int> number = ParseInt(text, -3, 4096);
        EXPECT_TRUE(!number.ok() || (*number >= -3 && *number <= 4096));
        return number;
      },
      [](int number) { return absl::StrCat(number); });
}

TEST(Fuzz, Endpoints) {
  FuzzRoundTrip(
      {"node-a:29500", "127.0.0.1:0", "[::1]:65535", "[FE80::1%Eth0]:1"},
      Endpoint::Parse, [](const Endpoint& e) { return e.ToString(); });
}

TEST(Fuzz, Sizes) {
  FuzzRoundTrip({"512", "64 MiB", "1.5gb", "8191T"}, ParseSize,
                [](int64_t size) { return absl::StrCat(size); });
}

TEST(Fuzz, Timeouts) {
  FuzzRoundTrip({"30s", "5 min", "1h30m", "250ms", "0.5", "2 Hours"},
                ParseTimeout, absl::FormatDuration);
}

TEST(Fuzz, Names) {
  const auto name = [](auto value) { return std::string(Name(value)); };
  FuzzRoundTrip({"float32", "BF16", "int8", "bool"}, ParseDType, name);
  FuzzRoundTrip({"sum", "Mean", "bit_xor"}, ParseReduceOp, name);
  FuzzRoundTrip({"auto", "shm", "Gloo", "nccl"}, ParseBackendKind, name);
}

TEST(Fuzz, Devices) {
  Fuzz(10000, {"auto", "cpu", "cuda:1", "gpu : 2", "3"},
       [](const std::string& input, Random&) {
         const auto choice = DeviceChoice::Parse(input);
         if (!Accepted(choice)) return false;
         EXPECT_GE(choice->index.value_or(0), 0);
         const auto again = DeviceChoice::Parse(
             choice->index ? absl::StrCat(choice->kind, ":", *choice->index)
                           : choice->kind);
         EXPECT_TRUE(again.ok() && again->kind == choice->kind &&
                     again->index == choice->index);
         return true;
       });
}

TEST(Fuzz, Variables) {
  const std::string agent = "TORCHELASTIC_USE_AGENT_STORE=True";
  Fuzz(
      10000,
      {"WEFT_RANK=1;WEFT_WORLD_SIZE=4;WEFT_STORE=a:1;WEFT_STORE_EXTERNAL=1",
       "WEFT_RELAY=[::1]:9;WEFT_TIMEOUT=5m;WEFT_BACKEND=shm;WEFT_DEVICE=cuda:0",
       "RANK=0;WORLD_SIZE=2;MASTER_ADDR=::1;MASTER_PORT=29500",
       "RANK=0;WORLD_SIZE=2;MASTER_ADDR=a;MASTER_PORT=1;" + agent,
       "OMPI_COMM_WORLD_RANK=2;OMPI_COMM_WORLD_SIZE=3;PMI_RANK=0;PMI_SIZE=1",
       "SLURM_PROCID=7;SLURM_STEP_NUM_TASKS=8;SLURM_JOB_ID=12",
       "WEFT_PORTS='29600-29700';WEFT_STORE=tcp://a:1"},
      [](const std::string& input, Random&) {
        std::map<std::string, std::string> variables;
        for (const std::string_view entry : absl::StrSplit(input, ';')) {
          const std::pair<std::string, std::string> pair =
              absl::StrSplit(entry, absl::MaxSplits('=', 1));
          variables.insert(pair);
        }
        const auto options = JobOptions::FromVariables([&](const char* name) {
          const auto found = variables.find(name);
          return found == variables.end() ? nullptr : found->second.c_str();
        });
        if (!Accepted(options)) {
          EXPECT_TRUE(std::ranges::any_of(
              variables,
              [&](const auto& entry) {
                return entry.first.size() >= 4 &&
                       absl::StrContains(options.status().message(),
                                         entry.first);
              }))
              << "it names no variable: " << options.status();
          return false;
        }
        EXPECT_TRUE(0 <= options->rank && options->rank < options->world_size &&
                    options->world_size <= kMaxWorldSize);
        EXPECT_GT(options->timeout, absl::ZeroDuration());
        return true;
      });
}

TEST(Fuzz, RankInfos) {
  const RankInfo example = {
      .member = {.pid = 77, .host = "a\tb\xff", .cluster = "east"},
      .world_size = 4};
  Fuzz(10000, {example.Encode()}, [](const std::string& input, Random&) {
    const absl::StatusOr<RankInfo> info = RankInfo::Decode(2, input);
    if (!info.ok()) return false;
    const absl::StatusOr<RankInfo> again = RankInfo::Decode(2, info->Encode());
    EXPECT_TRUE(again.ok() && again->Encode() == info->Encode() &&
                again->Describe() == info->Describe());
    return true;
  });
}

TEST(Fuzz, Rosters) {
  std::vector<RankInfo> example;
  for (const char* host : {"a", "a", "b\xff", "a"}) {
    const auto rank = static_cast<int>(example.size());
    example.push_back(
        {.member = {rank, 70 + rank, host, "east"}, .world_size = 4});
  }
  const auto describe = [](const std::vector<RankInfo>& infos) {
    std::vector<std::string> all;
    all.reserve(infos.size());
    for (const RankInfo& info : infos)
      all.push_back(info.Describe() + info.Encode());
    return all;
  };
  EXPECT_EQ(describe(DecodeRoster(EncodeRoster(example)).value()),
            describe(example));
  Fuzz(10000, {EncodeRoster(example)}, [&](const std::string& input, Random&) {
    const auto infos = DecodeRoster(input);
    if (!infos.ok()) return false;
    const auto again = DecodeRoster(EncodeRoster(*infos));
    EXPECT_TRUE(again.ok() && describe(*again) == describe(*infos));
    return true;
  });
}

// Writes each "key=value" of `input` under the prefix for its first word.
void Meddle(Store& store, const std::map<std::string, std::string>& prefixes,
            const std::string& input) {
  for (const std::string_view entry : absl::StrSplit(input, '|')) {
    const std::pair<std::string, std::string> pair =
        absl::StrSplit(entry, absl::MaxSplits('=', 1));
    const auto prefix =
        prefixes.find(pair.first.substr(0, pair.first.find('/')));
    if (prefix != prefixes.end())
      Notify(store, prefix->second + pair.first, pair.second);
  }
}

// RankInfos and notices, as they reach a job of two that is running. It may
// fail for them, but it must not hang or give a wrong sum. It makes no further
// group, so nothing in them is dialled.
TEST(Fuzz, ARunningJobsKeys) {
  const std::string info = RankInfo{.world_size = 2}.Encode();
  const int64_t one = 1;
  Fuzz(200,
       {"notices/query=" + WireEncode(1, one) + "|notices/here=" +
            WireEncode(0, Progress{3, 2, Collective::kGather}),
        "notices/failure=" + WireEncode(1, absl::UnavailableError("why")),
        "notices/farewell=" + WireEncode(1, 5 * one, 1, 0, 2 * one),
        "notices/come=" + WireEncode(0, 0 * one, true) + "|notices/close=" +
            WireEncode(1, 0 * one, true) + "|notices/quit=" + WireEncode(0),
        "news/left/1=bored", "ranks/2=" + info, "lobby/turn= " + info,
        "lobby/conflict=twins",
        "lobby/inquiry=name " + WireEncode(std::vector{0, 1})},
       [](const std::string& input, Random&) {
         const auto server = TcpStoreServer::Start({}).value();
         const std::shared_ptr<Store> store =
             TcpStore::Connect({server->endpoint(), "", kTestTimeout}).value();
         std::promise<std::string> setup_key;
         bool told = false;
         auto watch =
             store
                 ->Watch("", {.on_change =
                                  [&](std::string_view key, auto) {
                                    if (absl::StrContains(key, "/setup/") &&
                                        !std::exchange(told, true)) {
                                      setup_key.set_value(std::string(key));
                                    }
                                  }})
                 .value();
         const auto join = [&](int rank) {
           JobOptions options = {.rank = rank,
                                 .world_size = 2,
                                 .store = server->endpoint(),
                                 .store_is_external = true,
                                 .backend = BackendKind::kShm,
                                 .device = {"host"},
                                 .timeout = kTestTimeout};
           return Job::Create(std::move(options)).value();
         };
         auto second = std::async(std::launch::async, join, 1);
         const std::unique_ptr<Job> jobs[] = {join(0), second.get()};
         const std::string key = setup_key.get_future().get();
         watch.reset();

         Meddle(*store,
                {{"lobby", key.substr(0, key.find('/') + 1)},
                 {"ranks", key.substr(0, key.find("groups/"))},
                 {"news", key.substr(0, key.find("groups/"))},
                 {"notices", key.substr(0, key.find("setup/"))}},
                input);
         // It also makes sure that they have heard all of that.
         EXPECT_OK(QueryStatus(*JobKeys(store, ""), {}));

         const auto add = [&](int rank) {
           int32_t sum = 20 + rank;
           const Tensor tensor = Tensor::Borrow(absl::MakeSpan(&sum, 1));
           const absl::Status status =
               jobs[rank]
                   ->world()
                   .AllReduce(tensor, tensor, ReduceOp::kSum)
                   .Wait();
           EXPECT_TRUE(!status.ok() || sum == 41) << sum;
           return status.ok();
         };
         auto other = std::async(std::launch::async, add, 1);
         const bool added = add(0);
         return other.get() && added;
       });
}

// Rank 0 reads what rank 1 has left in a launcher's store, and its location.
TEST(Fuzz, ALaunchersStore) {
  Fuzz(300, {WireEncode(int64_t{1}, 2, WireEncode(Location{"a", "b", "c"}))},
       [](const std::string& input, Random&) {
         FakeLauncherStore::Data data;
         FakeLauncherStore store(data);
         EXPECT_OK(store.Set("weft/meeting//rank/1", input));
         bool located = false;
         const auto answer = MeetThrough(
             store, {.world_size = 2, .timeout = absl::ZeroDuration()}, "",
             [&](absl::Span<const std::string> notes) {
               Location location;
               located = WireDecode(notes[1], location);
               EXPECT_TRUE(!located || WireEncode(location) == notes[1]);
               return "answer";
             });
         EXPECT_TRUE(answer.ok() ||
                     absl::StrContains(answer.status().message(), "rank 1"));
         return located;
       });
}

// A program's arguments end at their first zero byte.
Strings Arguments(const std::string& line) {
  return absl::StrSplit(line, absl::ByAnyChar({" \0", 2}));
}

TEST(Fuzz, WeftRunsCommandLine) {
  Fuzz(10000,
       {"-n 4 -- program -n", "--clusters 1,3 --relay --grace=5s x", "-hn1",
        "--ranks=2 --keep-going --restarts 3 --no-prefix x",
        "-n 1 --nodes 1 --node-rank 0 --store a:1 x"},
       [](const std::string& input, Random&) {
         const Strings arguments = Arguments(input);
         const auto parsed = launch::ParseOptions(arguments);
         if (!Accepted(parsed) || !parsed->has_value()) return false;
         const launch::Options& options = **parsed;
         EXPECT_OK(launch::Validate(options));
         EXPECT_GE(options.restarts, 0);
         // The program gets the last words, untouched.
         EXPECT_TRUE(options.command.size() < arguments.size() &&
                     std::equal(options.command.rbegin(),
                                options.command.rend(), arguments.rbegin()));
         return true;
       });
}

TEST(Fuzz, WeftBenchsCommandLine) {
  Fuzz(10000,
       {"-b 8 -e 64M -f 2 -n 20 -w 0", "-d all -o sum,max -r all",
        "--collective=gather_v,barrier --seed 3 --json out"},
       [](const std::string& input, Random&) {
         const auto options = bench::ParseOptions(Arguments(input));
         if (!Accepted(options)) return false;
         EXPECT_TRUE(0 <= options->min_bytes &&
                     options->min_bytes <= options->max_bytes);
         EXPECT_TRUE(options->factor > 1 && options->iterations > 0 &&
                     options->root.value_or(0) >= 0);
         EXPECT_FALSE(options->collectives.empty() || options->dtypes.empty() ||
                      options->ops.empty());
         return true;
       });
}

// Node 1 reads what node 0 has written: its node info, the verdict, how its
// ranks ended, and a failure. It must never start ranks outside the job, or
// take a failure for a success.
TEST(Fuzz, LaunchersKeys) {
  const launch::Options options = {.ranks = 2,
                                   .nodes = 2,
                                   .node_rank = 1,
                                   .timeout = kTestTimeout,
                                   .restarts = 1};
  const std::string info = WireEncode(launch::NodeInfo{
      .ranks = 3, .settings = "--nodes 2 --restarts 1", .who = "node 0"});
  // The test appends node 1's info to the list.
  const std::string start = absl::StrCat(info, "|start\n", WireEncode(2, info));
  const launch::Failure exit = {"why", 7, 0, launch::Cause::kReaction, 1};
  Fuzz(500,
       {absl::StrCat(
            start, "|",
            WireEncode(launch::Outcome{.failure = exit, .succeeded = true}),
            "|", WireEncode(launch::Failure{"interrupted", 130, 2})),
        absl::StrCat(start, "|", WireEncode(launch::Outcome{.death = exit})),
        absl::StrCat(info, "|refuse\nwhy")},
       [&](const std::string& input, Random&) {
         Strings values = absl::StrSplit(input, '|');
         const bool has_failure = values.size() > 3;
         values.resize(4);
         const auto server = TcpStoreServer::Start({}).value();
         const auto zero =
             TcpStore::Connect({server->endpoint(), "", kTestTimeout}).value();
         EXPECT_OK(zero->Set("launch/node/0", values[0]));
         const auto judge = zero->Watch(
             "launch/node/1", {.on_change = [&](auto, auto one) {
               zero->Set("launch/verdict",
                         absl::StrCat(values[1], WireEncode(one.value_or(""))))
                   .IgnoreError();
             }});
         launch::Nodes nodes(options, server->endpoint(), "",
                             [](const auto&) {});
         const absl::StatusOr<launch::Assignment> place = nodes.Join(0);
         if (!place.ok()) return false;
         EXPECT_TRUE(place->first_rank >= 0 &&
                     place->first_rank + options.ranks <= place->world_size);

         if (has_failure) zero->Set("launch/failure", values[3]).IgnoreError();
         EXPECT_OK(zero->Set("launch/done/0", values[2]));
         EXPECT_OK(nodes.Finish({.succeeded = true}));
         const std::optional<launch::Outcome> outcome =
             nodes.AwaitOutcome(kTestTimeout);
         EXPECT_TRUE(outcome && (!has_failure || outcome->Verdict()));
         if (const auto failure =
                 outcome.value_or(launch::Outcome()).Verdict()) {
           EXPECT_TRUE(failure->exit_code >= 1 && failure->exit_code <= 255);
         }
         return true;
       });
}

}  // namespace
}  // namespace weft::testing
