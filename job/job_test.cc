// Joining and leaving. What a job's groups do is in conformance/.

#include "weft/job/job.h"

#include <atomic>
#include <barrier>
#include <functional>
#include <latch>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/testing.h"
#include "weft/job/bootstrap/fake_launcher_store.h"
#include "weft/job/membership/rank_info.h"
#include "weft/net/address.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/store/tcp_store.h"
#include "weft/store/tcp_store_server.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;
using enum absl::StatusCode;
using enum BackendKind;

Layout Threads(const std::string& clusters, const std::string& hosts = "") {
  return {.launch = AsThreads, .clusters = clusters, .hosts = hosts};
}

void JoinAndSum(const JobOptions& options, int32_t value = 1) {
  ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
  int32_t sum = value;
  const Tensor tensor = Tensor::Borrow(absl::MakeSpan(&sum, 1));
  ASSERT_OK(job->world().AllReduce(tensor, tensor, ReduceOp::kSum).Wait());
  EXPECT_EQ(sum, value * options.world_size);
}

// Every rank, with its options changed by `change`, must fail to join.
void ExpectRefusal(const Layout& layout, const std::string& pattern,
                   const std::function<void(JobOptions&)>& change) {
  AsThreads(layout, [&](JobOptions options) {
    change(options);
    EXPECT_THAT(Job::Create(options).status().ToString(),
                ContainsRegex(pattern));
  });
}

TEST(Job, ComposesBackendsFromWhereTheRanksAre) {
  const auto expect = [](Layout layout, const std::string& name) {
    RunJob(layout, [&](Job& job) {
      if (job.world().rank() != 0) return;
      EXPECT_EQ(job.world().backend_name(), name);
      EXPECT_EQ(job.world().members().back().cluster,
                std::string(1, layout.clusters.back()));
    });
  };
  expect(Threads("a"), "solo");
  expect(Threads("aa"), "shm");
  expect(Threads("aa", "01"), "gloo");
  expect(Threads("ab"), "gloo");
  expect(Threads("aaa", "001"), "heter(shm, gloo)");
  expect(Threads("aaab", "0010"), "heter(heter(shm, gloo), gloo)");
  expect({"", AsThreads, "aab", "", {kGloo}, true}, "heter(gloo, relay)");
}

TEST(Job, LabelsIgnoreCaseAndSpaces) {
  AsThreads(Threads("aa"), [](JobOptions options) {
    options.cluster = options.rank == 0 ? "East" : " east ";
    options.name = options.rank == 0 ? "Run 7" : "run 7\r";
    EXPECT_EQ(Job::Create(options).value()->world().backend_name(), "shm");
  });
}

TEST(Job, WorksOverIpv6AndOnAChosenInterfaceButNotWithMixedFamilies) {
  if (!LocalAddressToward("::1").ok()) GTEST_SKIP() << "no IPv6 on loopback";
  const auto server = TcpStoreServer::Start({.endpoint = {"::1", 0}}).value();
  for (const char* interface : {"", "lo", "localhost", "127.0.0.1"}) {
    AsThreads(Threads("ab"), [&](JobOptions options) {
      options.store = server->endpoint();
      options.token = "";
      options.interface = interface;
      JoinAndSum(options);
    });
  }
  AsThreads(Threads("ab"), [](JobOptions options) {
    options.interface = options.rank == 0 ? "127.0.0.1" : "::1";
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    EXPECT_THAT(job->world().Barrier().Wait().ToString(),
                ContainsRegex("at (::1|127.0.0.1) to rank . at "
                              "(.::1.|127.0.0.1):[0-9]+: one is IPv4"));
  });
}

TEST(Job, WhatIsMissingOrContradictoryIsNamed) {
  ExpectRefusal(Threads("aa"), "rank 2 did not arrive at the store",
                [](JobOptions& o) {
                  o.world_size = 3;
                  o.timeout = absl::Seconds(2);
                });
  ExpectRefusal(Threads("aa"), "rank 0 did not arrive at the store",
                [](JobOptions& o) {
                  o.rank += 1;
                  o.world_size = 3;
                  o.timeout = absl::Milliseconds(500);
                });
  ExpectRefusal(Threads("aa"), "has world size [23], rank . .* has [23]",
                [](JobOptions& o) { o.world_size += o.rank; });
  ExpectRefusal(Threads("aa"),
                "two processes have one rank: rank 1 .*host-0.* and rank 1",
                [](JobOptions& o) { o.rank = 1; });
  ExpectRefusal(Threads("aa"),
                "WEFT_BACKEND is gloo on rank 1 .* but auto on rank 0",
                [](JobOptions& o) { o.backend = o.rank == 1 ? kGloo : kAuto; });
  ExpectRefusal(Threads("aa", "01"),
                "shm, but rank 1 .* cannot share memory with rank 0",
                [](JobOptions& o) { o.backend = kShm; });
  ExpectRefusal(Threads("aaa"),
                "WEFT_CLUSTER is unset on rank 1 .* but is \"a\" on rank 0",
                [](JobOptions& o) {
                  if (o.rank == 1) o.cluster = "";
                });
  ExpectRefusal(Threads("a"), "the token is wrong",
                [](JobOptions& o) { o.token = "guess"; });
  ExpectRefusal(Threads("a"), "add @weft//job:mpi",
                [](JobOptions& o) { o.backend = kMpi; });
  ExpectRefusal(Threads("aa"), "Set WEFT_STORE on every rank",
                [](JobOptions& o) { o.store.reset(); });
}

TEST(Job, AnotherProtocolVersionIsRefusedByName) {
  // What rank 0 of the release with version 3 leaves in the store.
  const auto server = TcpStoreServer::Start({}).value();
  const auto store = TcpStore::Connect({server->endpoint(), ""}).value();
  const std::string info = "3\t2\t77\thost\t\tauto\t0\t0";
  ASSERT_OK(store->Set("job:/abc/ranks/0", info));
  ASSERT_OK(store->Set("job:/lobby/turn", "abc " + info));
  EXPECT_THAT(Job::Create({.rank = 1,
                           .world_size = 2,
                           .store = server->endpoint(),
                           .store_is_external = true}),
              FailsWith(kFailedPrecondition,
                        "rank 0 speaks version 3 of Weft's group protocol"));
  // That release names whatever comes before the first tab.
  EXPECT_TRUE(RankInfo().Encode().starts_with(
      absl::StrCat(kGroupProtocolVersion, "\t")));
  EXPECT_THAT(RankInfo::Decode(3, absl::StrCat(kGroupProtocolVersion, "\t4")),
              FailsWith(kDataLoss, "malformed"));
}

TEST(Job, ASecondJobOnOnePortIsRefusedAndHarmsNothing) {
  Layout layout = Threads("aa");
  layout.rank_zero_serves = true;
  AsThreads(layout, [](JobOptions options) {
    options.name = "first";
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    options.name = "second";
    EXPECT_THAT(Job::Create(options),
                FailsWith(kAlreadyExists, options.rank == 0
                                              ? "serving WEFT_STORE"
                                              : "belongs to job \"first\""));
    EXPECT_OK(job->world().Barrier().Wait());
  });
}

TEST(Job, RankZeroKeepsItsStoreUpUntilTheOthersHaveLeft) {
  Layout layout = Threads("abb");
  layout.rank_zero_serves = true;
  RunJob(layout, [&](Job& job) {
    // A failure that the program has dealt with makes no difference.
    const auto doomed = job.Split(job.world(), "doomed", 0).value();
    EXPECT_FALSE(doomed->Broadcast(Tensor(), job.world().rank()).Wait().ok());
    if (job.world().rank() == 0) return;
    absl::SleepFor(absl::Seconds(3));
    ASSERT_OK_AND_ASSIGN(const auto rest, job.NewGroup("rest", {1, 2}));
    Trial(*rest, layout, {.count = 9}).Verify();
  });
}

TEST(Job, TheSameProcessesJoinAgainAndAgain) {
  for (const bool rank_zero_serves : {false, true}) {
    Layout layout = Threads("aab");
    layout.rank_zero_serves = rank_zero_serves;
    AsThreads(layout, [](const JobOptions& options) {
      for (int turn = 0; turn < 6; ++turn) {
        if (turn % 3 == options.rank) absl::SleepFor(absl::Milliseconds(30));
        JoinAndSum(options, turn);
      }
    });
  }
}

TEST(Job, LeavingWaitsForNobodyAndWaitForStoresDoes) {
  Layout layout = Threads("abb");
  layout.rank_zero_serves = true;
  std::latch zero_has_left(1);
  std::atomic<int> finished = 0;
  AsThreads(layout, [&](const JobOptions& options) {
    std::unique_ptr<Job> job = Job::Create(options).value();
    if (options.rank == 0) {
      job.reset();
      zero_has_left.count_down();
      Job::WaitForStores();
      EXPECT_EQ(finished, 2);
      return;
    }
    zero_has_left.wait();
    absl::SleepFor(absl::Milliseconds(200));
    EXPECT_OK(job->NewGroup("rest", {1, 2}));
    ++finished;
  });
}

TEST(Job, SeveralMeetThroughLaunchersStoresAgainAndAgainAndKeepNone) {
  FakeLauncherStore::Data stores[2];
  AsThreads(Threads("aab"), [&](JobOptions options) {
    options.store.reset();
    options.token = "";
    for (int round = 0; round < 3; ++round) {
      std::vector<std::unique_ptr<Job>> jobs;
      for (FakeLauncherStore::Data& data : stores) {
        options.launcher_store = std::make_shared<FakeLauncherStore>(data);
        ASSERT_OK_AND_ASSIGN(jobs.emplace_back(), Job::Create(options));
        EXPECT_EQ(options.launcher_store.use_count(), 1);
      }
      EXPECT_NE(jobs[0]->meeting_point(), jobs[1]->meeting_point());
      for (const std::unique_ptr<Job>& job : jobs) {
        EXPECT_THAT(job->meeting_point(), ContainsRegex("at 127.0.0.1:"));
        EXPECT_OK(job->world().Barrier().Wait());
      }
    }
  });
}

TEST(Job, ARelayServesJobsAtOnceAndAfterAFailedStartAndKeepsNothing) {
  const auto relay = RelayServer::Start({.token = "test token"}).value();
  const auto use_relay = [&](JobOptions& options, int job) {
    options.relay = relay->endpoint();
    options.name = absl::StrCat("job ", job);
  };
  ExpectRefusal(Threads("ab"), "did not arrive at the relay",
                [&](JobOptions& options) {
                  use_relay(options, 0);
                  options.world_size = 3;
                  options.timeout = absl::Milliseconds(500);
                });
  OnThreads(4, [&](int job) {
    AsThreads(Threads("abb"), [&](JobOptions options) {
      use_relay(options, job);
      JoinAndSum(options, job + 1);
    });
  });
  const auto store =
      TcpStore::Connect({relay->endpoint(), "test token"}).value();
  EXPECT_TRUE(Eventually([&] { return store->Count("").value() == 0; }));
}

TEST(Job, EveryRankSaysSoWhenTheRelayGoes) {
  auto relay = RelayServer::Start({.token = "test token"}).value();
  const Endpoint endpoint = relay->endpoint();
  std::latch joined(4);
  const std::jthread saboteur([&] {
    joined.wait();
    absl::SleepFor(absl::Milliseconds(50));
    relay.reset();
  });
  AsThreads(Threads("aabb"), [&](JobOptions options) {
    options.relay = endpoint;
    const auto job = Job::Create(options).value();
    joined.count_down();
    const Tensor tensor = Tensor::Empty(DType::kUint8, {8 << 20}).value();
    absl::Status status;
    while (status.ok()) status = job->world().Broadcast(tensor, 0).Wait();
    EXPECT_THAT(status, FailsWith(kUnavailable,
                                  "lost the relay at " + endpoint.ToString()));
  });
}

TEST(Job, RefusesMoreRanksThanTheLimit) {
  EXPECT_THAT(Job::Create({.world_size = 4097}),
              FailsWith(kInvalidArgument, "a job has 1 to 4096 ranks"));
}

TEST(Job, NewGroupChecksItsRanks) {
  const auto job = Job::Create({}).value();
  EXPECT_THAT(job->NewGroup("g", {0, 0}),
              FailsWith(kInvalidArgument, "rank 0 is listed twice"));
  EXPECT_THAT(job->NewGroup("g", {1}),
              FailsWith(kInvalidArgument, "rank 1 is out of range"));
  EXPECT_THAT(job->NewGroup(std::string(257, 'g'), {0}),
              FailsWith(kInvalidArgument, "the limit is 256"));
}

TEST(Job, ANewGroupMayHaveItsOwnTimeout) {
  RunJob(Threads("aa"), [](Job& job) {
    EXPECT_EQ(job.NewGroup("both", {0, 1}, absl::Hours(7)).value()->timeout(),
              absl::Hours(7));
    EXPECT_THAT(job.NewGroup("none", {0, 1}, absl::ZeroDuration()),
                FailsWith(kInvalidArgument, "above zero"));
    if (job.world().rank() == 0) {
      EXPECT_THAT(job.NewGroup("late", {0, 1}, absl::Milliseconds(200)),
                  FailsWith(kDeadlineExceeded, "200ms"));
    }
    EXPECT_OK(job.world().Barrier().Wait());
  });
}

class Churn : public ::testing::TestWithParam<Layout> {};
INSTANTIATE_TEST_SUITE_P(
    , Churn,
    ::testing::Values(Layout{"Direct", AsThreads, "aab"},
                      Layout{"Relayed", AsThreads, "aab", "", {}, true}));

TEST_P(Churn, GroupsComeAndGoWithNoGrowthInKeysDescriptorsOrThreads) {
  const Layout& layout = GetParam();
  std::barrier all(3);
  AsThreads(layout, [&](const JobOptions& options) {
    const auto job = Job::Create(options).value();
    const auto store =
        TcpStore::Connect(
            {layout.relay ? *options.relay : *options.store, options.token})
            .value();
    const auto census = [&] {
      return std::tuple(store->Count("").value(), CountDescriptors(),
                        CountThreads());
    };
    const auto churn = [&](int groups) {
      for (int i = 0; i < groups; ++i) {
        const auto group =
            job->Split(job->world(), absl::StrCat("group ", i / 2), 0).value();
        Trial(*group, layout, {.count = 3000, .async = true}).Verify();
      }
      all.arrive_and_wait();
    };
    churn(1);
    const auto before = census();
    all.arrive_and_wait();
    churn(30);
    EXPECT_TRUE(Eventually([&] {
      const auto now = census();
      return get<0>(now) <= get<0>(before) && get<1>(now) <= get<1>(before) &&
             get<2>(now) <= get<2>(before);
    }));
    all.arrive_and_wait();
  });
}

}  // namespace
}  // namespace weft::testing
