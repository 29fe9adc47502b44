// The programs, on hosts made of network namespaces.

#include <sched.h>
#include <sys/mount.h>

#include <array>
#include <fstream>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/job/bootstrap/fake_launcher_store.h"
#include "weft/job/job.h"
#include "weft/testing/harness/test_process.h"
#include "weft/testing/lab/fixture.h"
#include "weft/testing/lab/host.h"

namespace weft {
namespace {

using lab::Host;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::weft::testing::TestProcess;

using NamespacesTest = lab::Fixture;

bool HasRoute(const Host& from, const std::string& address) {
  return from.Shell(absl::StrCat("ip route get ", address, " >/dev/null 2>&1"))
      .ok();
}

//   a0 --lan-- a1        b
//    \         |        /
//     '----- relay ----'     which forwards no packets
TEST_F(NamespacesTest, TrainRunsAcrossClustersThatReachOnlyTheRelay) {
  const Host relay = Host::Create().value();
  const Host hosts[] = {Host::Create().value(), Host::Create().value(),
                        Host::Create().value()};
  ASSERT_OK(relay.Shell("ip address add 10.9.9.9/32 dev lo"));
  for (int i = 0; i < 3; ++i) {
    const std::string gateway = absl::StrCat("10.0.", i, ".1");
    ASSERT_OK(lab::Connect(absl::StrCat("wan", i), relay, gateway, hosts[i],
                           absl::StrCat("10.0.", i, ".2")));
    ASSERT_OK(hosts[i].Shell("ip route add 10.9.9.9 via " + gateway));
  }
  ASSERT_OK(lab::Connect("lan", hosts[0], "10.1.0.1", hosts[1], "10.1.0.2"));
  ASSERT_TRUE(HasRoute(hosts[2], "10.9.9.9"));
  ASSERT_FALSE(
      HasRoute(hosts[2], "10.0.0.2") || HasRoute(hosts[2], "10.1.0.1") ||
      HasRoute(hosts[0], "10.0.2.2") || HasRoute(hosts[0], "10.0.1.2"));

  Start(relay, {"tools/weft_relay", "--listen", "10.9.9.9:4000"});
  std::vector<TestProcess*> ranks;
  for (const int host : {0, 2, 0, 1, 2}) {
    ranks.push_back(&StartRank(
        hosts[host], static_cast<int>(ranks.size()), 5,
        {"WEFT_RELAY=10.9.9.9:4000",
         host < 2 ? "WEFT_CLUSTER=a" : "WEFT_CLUSTER=b",
         host < 2 ? "WEFT_INTERFACE=lan" : "WEFT_INTERFACE=", "examples/train",
         "--steps", "150"}));
  }
  for (TestProcess* rank : ranks)
    EXPECT_EQ(rank->Wait(), 0) << rank->out() << rank->err();
  EXPECT_THAT(ranks[0]->out(), HasSubstr("heter(heter(shm, gloo), relay)"));
  EXPECT_GT(hosts[0].Traffic("lan").value(), 1 << 20);
}

// They have one hostname, which does not lead to the other host, and one
// /dev/shm.
TEST_F(NamespacesTest, HostsThatLookAlikeFindOutAndUseTheRouteToTheStore) {
  const Host a = Host::Create().value();
  const Host b = Host::Create().value();
  ASSERT_OK(lab::Connect("lan", a, "10.1.0.1", b, "10.1.0.2"));
  const std::vector<std::string> command = {"WEFT_STORE=10.1.0.1:4000",
                                            "tools/weft_bench",
                                            "-b",
                                            "1M",
                                            "-e",
                                            "1M",
                                            "-n",
                                            "2"};
  TestProcess* ranks[] = {&StartRank(b, 1, 3, command),
                          &StartRank(a, 2, 3, command),
                          &StartRank(a, 0, 3, command)};
  for (TestProcess* rank : ranks) EXPECT_EQ(rank->Wait(), 0) << rank->err();
  EXPECT_THAT(ranks[2]->out(), HasSubstr("heter(shm, gloo)"));
}

TEST_F(NamespacesTest, WeftRunSpansHosts) {
  const Host hosts[] = {Host::Create().value(), Host::Create().value()};
  ASSERT_OK(lab::Connect("lan", hosts[0], "10.1.0.1", hosts[1], "10.1.0.2"));
  for (int node = 0; node < 2; ++node) {
    Start(hosts[node], {"tools/weft_run", "-n", absl::StrCat(node + 1),
                        "--nodes", "2", "--node-rank", absl::StrCat(node),
                        "--store", "10.1.0.1:4000", "--", "examples/hello"});
  }
  for (TestProcess& node : processes_) {
    EXPECT_EQ(node.Wait(), 0) << node.err();
    EXPECT_THAT(node.out(), HasSubstr("the ranks add up to 3"));
  }
}

//   a --lan-- b      a also has a link that leads nowhere, and comes first.
class TwoHosts : public lab::Fixture {
 protected:
  void SetUp() override {
    lab::Fixture::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    while (hosts_.size() < 3) hosts_.push_back(Host::Create().value());
    ASSERT_OK(
        lab::Connect("spur", hosts_[0], "10.2.0.1", hosts_[2], "10.2.0.2"));
    ASSERT_OK(
        lab::Connect("lan", hosts_[0], "10.1.0.1", hosts_[1], "10.1.0.2"));
  }

  // Lets only connections to these ports pass between the hosts.
  void OpenOnly(const std::string& ports) {
    // 6 is TCP. A minimal system has no /etc/protocols to look that up in.
    for (const Host& host : hosts_) {
      ASSERT_OK(host.Shell(absl::StrCat(
          "ip rule add pref 1 ipproto 6 dport ", ports, " lookup main && ",
          "ip rule add pref 2 ipproto 6 sport ", ports, " lookup main && ",
          "ip rule add pref 3 ipproto 6 sport 1-65534 dport 1-65534 "
          "prohibit")));
    }
  }

  // Runs two ranks on each host, which meet through a launcher's store that
  // each host knows by its entry of `names`. Gives each rank's meeting point.
  std::vector<absl::StatusOr<std::string>> Meet(
      const std::array<const char*, 2>& names,
      std::optional<PortRange> ports = {}) {
    testing::FakeLauncherStore::Data data;
    std::vector<absl::StatusOr<std::string>> results(4);
    const auto join = [&](int rank) -> absl::StatusOr<std::string> {
      WEFT_ASSIGN_OR_RETURN(
          const auto job,
          Job::Create(
              {.rank = rank,
               .world_size = 4,
               .ports = ports,
               .timeout = absl::Minutes(1),
               .launcher_store = std::make_shared<testing::FakeLauncherStore>(
                   data, names[rank / 2])}));
      WEFT_RETURN_IF_ERROR(job->world().Barrier().Wait());
      return job->meeting_point();
    };
    testing::OnThreads(4, [&](int rank) {
      EXPECT_OK(hosts_[rank / 2].Visit([&] { results[rank] = join(rank); }));
    });
    Job::WaitForStores();
    return results;
  }

  // Likewise two ranks on each, under weft_run.
  std::array<TestProcess*, 2> StartNodes(
      const std::vector<std::string>& variables, const std::string& store) {
    std::array<TestProcess*, 2> nodes = {};
    for (int node = 0; node < 2; ++node) {
      std::vector<std::string> command = variables;
      command.insert(command.end(), {"tools/weft_run", "-n", "2", "--nodes",
                                     "2", "--node-rank", absl::StrCat(node),
                                     "--store", store, "--", "examples/hello"});
      nodes[node] = &Start(hosts_[node], command);
    }
    return nodes;
  }

  std::vector<Host> hosts_;
};

TEST_F(TwoHosts, RankZeroListensWhereTheOthersCanReachItWhateverItWasGiven) {
  for (const std::array<const char*, 2> names :
       {std::array{"localhost", "10.1.0.1"},
        {"127.0.1.1", "10.1.0.1"},
        {"10.2.0.1", "10.1.0.1"},
        {"10.1.0.2", "localhost"},
        {"", "10.1.0.2"}}) {
    for (const auto& result : Meet(names)) {
      ASSERT_OK(result) << names[0] << ", " << names[1];
      EXPECT_THAT(*result, HasSubstr("the store at 10.1.0.1:"));
    }
  }
}

TEST_F(TwoHosts, AFirewallNeedOpenOnlyTheNamedPorts) {
  OpenOnly("29600-29609");
  for (const auto& result :
       Meet({"10.1.0.1", "10.1.0.1"}, PortRange{29600, 29609})) {
    EXPECT_OK(result);
  }
  for (TestProcess* node : StartNodes(
           {"WEFT_PORTS=29600-29609", "WEFT_BACKEND=gloo"}, "10.1.0.1:29600")) {
    EXPECT_EQ(node->Wait(), 0) << node->err();
  }
  for (TestProcess* node : StartNodes({}, "10.1.0.1:29600")) {
    EXPECT_EQ(node->Wait(), 1);
    EXPECT_THAT(node->err(), HasSubstr("connecting rank"));
  }
}

TEST_F(TwoHosts, ARangeOfPortsThatIsUsedUpIsNamed) {
  for (const auto& result :
       Meet({"10.1.0.1", "10.1.0.1"}, PortRange{29600, 29601})) {
    EXPECT_THAT(
        result,
        testing::FailsWith(absl::StatusCode::kResourceExhausted,
                           "every port of WEFT_PORTS, 29600-29601, is in use"));
  }
}

TEST_F(TwoHosts, EachTakesTheFirstInterfaceOfAListThatItHas) {
  ASSERT_OK(
      hosts_[1].Shell("ip link set lan down && ip link set lan name eth1 && ip "
                      "link set eth1 up"));
  for (TestProcess* node :
       StartNodes({"WEFT_INTERFACE=lan,eth1,spur"}, "tcp://10.1.0.1:4000")) {
    EXPECT_EQ(node->Wait(), 0) << node->err();
  }
}

TEST_F(TwoHosts, ThoseWhoServeWaitForTheirOwnNameToResolve) {
  const std::string names = testing::WriteTempFile("127.0.0.1 localhost\n");
  ASSERT_EQ(unshare(CLONE_NEWNS), 0);
  ASSERT_EQ(mount(names.c_str(), "/etc/hosts", nullptr, MS_BIND, nullptr), 0);
  TestProcess& hasty = StartRank(
      hosts_[0], 0, 2,
      {"WEFT_STORE=zero.test:4002", "WEFT_TIMEOUT=1s", "examples/hello"});
  const auto nodes = StartNodes({}, "zero.test:4000");
  std::vector<TestProcess*> waiting(nodes.begin(), nodes.end());
  for (int rank = 0; rank < 2; ++rank) {
    waiting.push_back(
        &StartRank(hosts_[rank], rank, 2,
                   {"WEFT_STORE=zero.test:4001", "examples/hello"}));
  }
  hasty.ExpectExit(1, "DEADLINE_EXCEEDED.*cannot resolve \"zero.test\"");
  std::ofstream(names, std::ios::app) << "10.1.0.1 zero.test\n";
  for (TestProcess* process : waiting)
    EXPECT_EQ(process->Wait(), 0) << process->err();
  EXPECT_EQ(umount("/etc/hosts"), 0);
}

TEST_F(NamespacesTest, CompareRunsAndChecksEveryMethod) {
  TestProcess compare({"tools/compare", "--sections", "link", "--sizes", "2M",
                       "--rounds", "1"});
  EXPECT_EQ(compare.Wait(), 0) << compare.err();
  EXPECT_THAT(compare.out(),
              ContainsRegex("all-reduce, Weft, relay +[0-9.]+ +0% +1\\.0. "));
  EXPECT_THAT(compare.out(),
              ContainsRegex("all-reduce, flat Gloo +[0-9.]+ +0% +1\\.[56]. "));
}

// Half of 4,096 copies cross each way, against 512 tokens out and sums of twice
// their size back.
TEST_F(NamespacesTest, MoeSendsATokenAcrossTheLinkOnce) {
  TestProcess compare(
      {"tools/compare", "--cases", "moe_link", "--rounds", "1"});
  EXPECT_EQ(compare.Wait(), 0) << compare.err();
  EXPECT_THAT(
      compare.out(),
      ContainsRegex("128 tokens +2[012]\\.. +0% +5.\\.. +0% +1[345]\\."));
}

}  // namespace
}  // namespace weft
