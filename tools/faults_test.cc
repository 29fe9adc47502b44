// Faults that come from outside a job's processes, and what weft_doctor makes
// of them, on hosts made of network namespaces.

#include <sched.h>
#include <sys/mount.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/testing/harness/test_process.h"
#include "weft/testing/lab/fixture.h"
#include "weft/testing/lab/host.h"

namespace weft {
namespace {

using lab::Host;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::weft::testing::Eventually;
using ::weft::testing::TestProcess;

constexpr char kRank[] = "testing/faults/rank";

struct Transport {
  friend std::ostream& operator<<(std::ostream& out, const Transport& self) {
    return out << self.name;
  }

  const char* name;
  const char* backend;
  const char* clusters;  // Of ranks 0 to 3.
  const char* meeting;   // The variable that has the hub's address.
};
constexpr Transport kShm = {"Shm", "shm", "aaaa", "WEFT_STORE"};
constexpr Transport kGloo = {"Gloo", "gloo", "aaaa", "WEFT_STORE"};
constexpr Transport kHeter = {"Heter", "auto", "aabb", "WEFT_STORE"};
constexpr Transport kRelay = {"Relay", "auto", "aabb", "WEFT_RELAY"};

//   hosts_[0] --wan0-- hub --wan1-- hosts_[1]
//
// Each host has two ranks, unless they all need one. The hub runs a relay,
// which is a store too, and forwards packets.
class Faults : public lab::Fixture,
               public ::testing::WithParamInterface<Transport> {
 protected:
  void SetUp() override {
    lab::Fixture::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    hub_.emplace(Host::Create().value());
    ASSERT_OK(
        hub_->Shell("ip address add 10.9.9.9/32 dev lo && "
                    "echo 1 >/proc/sys/net/ipv4/ip_forward"));
    for (int i = 0; i < 2; ++i) {
      const Host& host = hosts_.emplace_back(Host::Create().value());
      const std::string gateway = absl::StrCat("10.0.", i, ".1");
      ASSERT_OK(lab::Connect(absl::StrCat("wan", i), *hub_, gateway, host,
                             absl::StrCat("10.0.", i, ".2")));
      ASSERT_OK(host.Shell("ip route add default via " + gateway));
    }
    relay_ = &Start(*hub_, {"tools/weft_relay", "--listen", kHub});
  }

  void StartRanks(const std::vector<std::string>& program, int count = 4) {
    const Transport& transport = GetParam();
    for (int rank = 0; rank < count; ++rank) {
      std::vector<std::string> command = {
          absl::StrCat(transport.meeting, "=", kHub), "WEFT_STORE_EXTERNAL=1",
          absl::StrCat("WEFT_BACKEND=", transport.backend),
          std::string("WEFT_CLUSTER=") + transport.clusters[rank]};
      command.insert(command.end(), program.begin(), program.end());
      const bool one_host = transport.backend == std::string_view("shm");
      ranks_.push_back(
          &StartRank(hosts_[one_host ? 0 : rank / 2], rank, 4, command));
    }
  }

  bool AllRun() {
    return std::ranges::all_of(ranks_, [](const TestProcess* rank) {
      return rank->AwaitOut("running");
    });
  }

  void ExpectFails(int rank, const std::string& pattern) {
    SCOPED_TRACE(absl::StrCat("rank ", rank));
    ranks_[rank]->ExpectExit(1, pattern);
  }

  // Asks the doctor until it says `verdict`, and returns all that it said.
  std::string Consult(const std::vector<std::string>& flags,
                      std::string_view verdict, int exit_code) {
    std::vector<std::string> command = {"tools/weft_doctor"};
    command.insert(command.end(), flags.begin(), flags.end());
    std::string said;
    EXPECT_TRUE(Eventually([&] {
      TestProcess& doctor = Start(hosts_[0], command);
      const int result = doctor.Wait();
      said = doctor.out() + doctor.err();
      return result == exit_code && absl::StrContains(said, verdict);
    })) << said;
    return said;
  }

  static constexpr char kHub[] = "10.9.9.9:4000";

  std::optional<Host> hub_;
  std::vector<Host> hosts_;
  TestProcess* relay_ = nullptr;
  std::vector<TestProcess*> ranks_;
};
INSTANTIATE_TEST_SUITE_P(, Faults,
                         ::testing::Values(kShm, kGloo, kHeter, kRelay),
                         ::testing::PrintToStringParamName());

class CutLinks : public Faults {};
INSTANTIATE_TEST_SUITE_P(, CutLinks, ::testing::Values(kGloo, kHeter, kRelay),
                         ::testing::PrintToStringParamName());

class Doctor : public Faults {};
INSTANTIATE_TEST_SUITE_P(, Doctor, ::testing::Values(kHeter, kRelay),
                         ::testing::PrintToStringParamName());

TEST_P(CutLinks, AHostThatIsCutOffIsNamedAndItselfNamesTheStore) {
  StartRanks({kRank, "4s"});
  ASSERT_TRUE(AllRun());
  ASSERT_OK(hub_->Shell("ip link set wan0 down"));
  for (const int rank : {0, 1}) {
    ExpectFails(
        rank,
        "no answer in 4s; the (store|relay) at 10.9.9.9:4000 does not respond");
  }
  for (const int rank : {2, 3}) {
    ExpectFails(rank,
                "no answer in 4s; rank 0 .* does not respond.*rank 1 .* does "
                "not respond");
  }
}

TEST_P(CutLinks, ALinkThatOnlyTheDataTakesIsBlamedAndNoRank) {
  if (GetParam().meeting == kRelay.meeting)
    GTEST_SKIP() << "it has no such link";
  StartRanks({kRank, "4s"});
  ASSERT_TRUE(AllRun());
  ASSERT_OK(hub_->Shell("echo 0 >/proc/sys/net/ipv4/ip_forward"));
  for (int rank = 0; rank < 4; ++rank)
    ExpectFails(rank, "no answer in 4s; .*link is cut");
}

TEST_P(Faults, ALostStoreOrRelayIsReportedAsSuch) {
  StartRanks({kRank, "1h"});
  ASSERT_TRUE(AllRun());
  relay_->Signal(SIGKILL);
  for (int rank = 0; rank < 4; ++rank)
    ExpectFails(rank, "lost the (store|relay) at 10.9.9.9:4000");
}

TEST_P(Faults, CtrlCOnOneRankEndsTheOthersInACollective) {
  StartRanks({kRank, "1h"});
  ASSERT_TRUE(AllRun());
  ranks_[0]->Signal(SIGINT);
  EXPECT_EQ(ranks_[0]->Wait(), -SIGINT);
  for (const int rank : {1, 2, 3}) ExpectFails(rank, "rank 0 .* has died");
}

TEST_P(Faults, CtrlCOnOneRankEndsTheOthersInTheRendezvous) {
  StartRanks({kRank, "1h"}, /*count=*/3);
  Consult({"--store", kHub}, "Held up by rank 3:", 3);
  ranks_[0]->Signal(SIGINT);
  EXPECT_EQ(ranks_[0]->Wait(), -SIGINT);
  for (const int rank : {1, 2}) ExpectFails(rank, "rank 0 .*has died");
}

TEST_P(Faults, ASmallDevShmIsEnoughAndKilledRanksLeaveNothingThere) {
  ASSERT_EQ(unshare(CLONE_NEWNS), 0);
  ASSERT_EQ(mount("none", "/dev/shm", "tmpfs", 0, "size=64k"), 0);
  StartRanks({kRank, "1h"});
  ASSERT_TRUE(AllRun());
  Consult({"--store", kHub}, "all_reduce #", 0);
  for (const TestProcess* rank : ranks_) rank->Signal(SIGSTOP);
  for (TestProcess* rank : ranks_) {
    rank->Signal(SIGKILL);
    EXPECT_EQ(rank->Wait(), -SIGKILL);
  }
  EXPECT_TRUE(std::filesystem::is_empty("/dev/shm"));
}

TEST_P(Doctor, NamesARankThatIdlesOrIsStopped) {
  StartRanks({"WEFT_JOB=Night Run", kRank, "1h", "2"});
  ASSERT_TRUE(AllRun());
  const std::string said = Consult({"--pid", absl::StrCat(ranks_[0]->pid())},
                                   "Held up by rank 2:", 3);
  EXPECT_THAT(
      said,
      ContainsRegex("rank 3 .* is in all_reduce #3 on group \"world\" for "));
  EXPECT_THAT(said,
              ContainsRegex("rank 2 .* is alive and last finished barrier #2"));

  Consult({"--store", kHub}, "--job takes its WEFT_JOB", 1);
  ranks_[2]->Signal(SIGSTOP);
  Consult({"--store", kHub, "--job", " night run"}, "does not respond", 3);
}

TEST_P(Doctor, MeasuresTheLinkThatThereIs) {
  ASSERT_OK(hub_->Shell(
      "tc qdisc add dev wan1 root tbf rate 20mbit burst 32kb latency 50ms"));
  StartRanks({"tools/weft_doctor"});
  for (TestProcess* rank : ranks_) EXPECT_EQ(rank->Wait(), 0) << rank->err();
  const std::string said = ranks_[0]->out();
  EXPECT_THAT(said, ContainsRegex("wan0 +10.0.0.2"));
  EXPECT_THAT(said,
              ContainsRegex(
                  "cluster \"b\"\n +host .*: ranks 2 and 3, over heter.shm, "));
  // However busy the machine is, it cannot beat the link.
  EXPECT_THAT(said,
              ContainsRegex("\"a\" to \"b\" over (gloo|relay): round trip "
                            "[0-9]+ us, [12]?[0-9][.][0-9] Mbit/s there"));
  EXPECT_EQ(ranks_[1]->out(), "");
}

TEST(KeepGoingTest, EndsThoughARankIsStuckForGood) {
  TestProcess run({"tools/weft_run", "-n3", "--keep-going", kRank, "2s", "1"});
  run.ExpectExit(0, "the others have given up on rank 1");
}

TEST(DoctorTest, AloneDescribesTheHost) {
  TestProcess doctor({"tools/weft_doctor"});
  EXPECT_EQ(doctor.Wait(), 0) << doctor.err();
  EXPECT_THAT(doctor.out(), ContainsRegex("SIMD +(SSE2|AVX|NEON)"));
  EXPECT_THAT(doctor.out(), ContainsRegex("gloo +linked in"));
  for (const char* library : {"mpi", "nccl", "rccl", "hccl", "bkcl", "cncl"}) {
    EXPECT_THAT(doctor.out(), HasSubstr(absl::StrCat("\n  ", library, " ")));
  }
}

}  // namespace
}  // namespace weft
