// Runs the real weft_run, with shell scripts for ranks.

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/file_descriptor.h"
#include "weft/base/testing.h"
#include "weft/base/wire.h"
#include "weft/job/diagnostics/status_query.h"
#include "weft/job/membership/launcher_notices.h"
#include "weft/net/test_sockets.h"
#include "weft/store/tcp_store.h"
#include "weft/store/tcp_store_server.h"
#include "weft/testing/harness/test_process.h"
#include "weft/tools/launch/line_forwarder.h"
#include "weft/tools/launch/nodes.h"
#include "weft/tools/launch/options.h"

namespace weft::launch {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Not;
using ::testing::UnorderedElementsAre;
using ::weft::testing::Eventually;
using ::weft::testing::FailsWith;
using ::weft::testing::GateFile;
using ::weft::testing::Lines;
using ::weft::testing::TestProcess;
using ::weft::testing::Words;
using ::weft::testing::WriteTempFile;

using Strings = std::vector<std::string>;

constexpr char kWeftRun[] = "tools/weft_run";

// The command that runs `script` on each rank.
Strings WeftRun(std::string_view flags, const std::string& script,
                std::string_view variables = "") {
  Strings words =
      Words(absl::StrCat(variables, " ", kWeftRun, " ", flags, " -- sh -c"));
  words.push_back(script);
  return words;
}

bool HasPrinted(const TestProcess& run, size_t lines) {
  return Eventually([&] { return Lines(run.out()).size() >= lines; });
}

TEST(OptionsTest, TakesWhatPeopleType) {
  ASSERT_OK_AND_ASSIGN(const auto options,
                       ParseOptions({"--clusters", " 1, 3 ", "--grace=500 MS",
                                     "prog", "-n", "--", "two words"}));
  ASSERT_TRUE(options.has_value());
  EXPECT_EQ(options->ranks, 4);
  EXPECT_THAT(options->clusters, ElementsAre(1, 3));
  EXPECT_EQ(options->grace, absl::Milliseconds(500));
  EXPECT_THAT(options->command, ElementsAre("prog", "-n", "--", "two words"));
}

TEST(OptionsTest, RefusalsNameTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "-n must say"},
      {"-n 2", "no program"},
      {"-n", "-n needs a value"},
      {"-n 0 x", "-n: \"0\" is not a whole number from 1 to 1024"},
      {"--ranks 99999999999 x", "--ranks: \"99999999999\""},
      {"-n 2 --restarts -1 x", "--restarts: \"-1\" is not a whole number"},
      {"-n 2 --frob x", "--frob is not an option"},
      {"-n 4 --clusters 1,2 x", "adds up to 3 ranks, but the job has 4"},
      {"--clusters 1,,3 x", "not a list of cluster sizes"},
      {"--clusters 1000,1000 x", "from 1 to 1024"},
      {"-n 1 --nodes 2 x", "needs --node-rank"},
      {"-n 1 --nodes 2 --node-rank 2 x", "--node-rank 2 is out of range"},
      {"-n 1 --nodes 2 --node-rank 1 x", "needs --store"},
      {"-n 1 --nodes 2 --node-rank 1 --store localhost x", "no port"},
      {"-n 1 --nodes 2 --node-rank 1 --store localhost:9 x", "WEFT_TOKEN"},
  };
  for (const auto& [line, message] : cases) {
    EXPECT_THAT(ParseOptions(Words(line)),
                FailsWith(absl::StatusCode::kInvalidArgument, message));
  }
}

TEST(EnvironmentTest, GivesEachRankItsPlace) {
  TestProcess run(WeftRun("--clusters 1,2",
                          "echo $WEFT_RANK $WEFT_WORLD_SIZE $WEFT_LOCAL_RANK "
                          "$WEFT_CLUSTER $WEFT_STORE_EXTERNAL $MINE",
                          "MINE=a=b WEFT_RANK= WEFT_CLUSTER=''"));
  EXPECT_EQ(run.Wait(), 0);
  EXPECT_THAT(Lines(run.out()),
              UnorderedElementsAre("[0] 0 3 0 0 1 a=b", "[1] 1 3 1 1 1 a=b",
                                   "[2] 2 3 2 1 1 a=b"));
  EXPECT_THAT(run.err(), IsEmpty());
}

TEST(EnvironmentTest, EachJobHasItsOwnStoreAndToken) {
  const Strings command =
      WeftRun("-n 1 --no-prefix",
              "echo $WEFT_STORE $WEFT_TOKEN ${WEFT_RELAY-none}; sleep 600");
  const TestProcess one(command), other(command);
  ASSERT_TRUE(HasPrinted(one, 1) && HasPrinted(other, 1));
  const Strings words = Words(Lines(one.out())[0]);
  ASSERT_THAT(words,
              ElementsAre(HasSubstr("127.0.0.1:"), Not(IsEmpty()), "none"));
  ASSERT_OK_AND_ASSIGN(const Endpoint store, Endpoint::Parse(words[0]));
  EXPECT_OK(TcpStore::Connect({store, words[1]}));
  EXPECT_TRUE(absl::IsPermissionDenied(
      TcpStore::Connect({store, Words(other.out())[1]}).status()));
}

TEST(EnvironmentTest, RefusesByNameAVariableThatItWouldDrop) {
  for (const auto& [variables, flags, message] :
       {std::tuple("WEFT_RELAY=127.0.0.1:9 WEFT_JOB=j WEFT_WORLD_SIZE=4",
                   "-n 2", "WEFT_RELAY is set"),
        {"WEFT_RELAY=127.0.0.1:9", "-n 2 --relay", "WEFT_RELAY is set"},
        {"WEFT_WORLD_SIZE=4", "-n 2", "WEFT_WORLD_SIZE is 4, but .* has 2"},
        {"WEFT_STORE=127.0.0.1:9 WEFT_STORE_EXTERNAL=1", "-n 2",
         "WEFT_STORE_EXTERNAL is set"},
        {"WEFT_STORE=127.0.0.1:9", "-n 2 --store 127.0.0.1:8",
         "WEFT_STORE is 127.0.0.1:9, but --store"},
        {"WEFT_STORE=stale", "-n 2", "WEFT_STORE: .* no port"},
        {"WEFT_RANK=0", "-n 2", "WEFT_RANK is set"},
        {"WEFT_LOCAL_RANK=0", "-n 2", "WEFT_LOCAL_RANK is set"},
        {"WEFT_ATTEMPT=1", "-n 2", "WEFT_ATTEMPT is set"},
        {"WEFT_LOCAL_WORLD_SIZE=3", "-n 2",
         "WEFT_LOCAL_WORLD_SIZE is 3, but -n is 2"},
        {"WEFT_NODE_RANK=1", "-n 2",
         "WEFT_NODE_RANK is 1, but --node-rank is 0"},
        {"WEFT_CLUSTER=east", "--clusters 1,1", "WEFT_CLUSTER is set"},
        {"WEFT_PORTS=9-8", "-n 2", "WEFT_PORTS: "}}) {
    TestProcess run(WeftRun(flags, "echo started", variables));
    EXPECT_EQ(run.Wait(), 2) << variables;
    EXPECT_THAT(run.err(), ContainsRegex(message));
    EXPECT_THAT(run.out(), IsEmpty());
  }
}

TEST(EnvironmentTest, HonoursTheStoreThePortsAndTheToken) {
  const testing::ReservedPort port;
  const std::string store = port.endpoint().ToString();
  for (const std::string& where :
       {"WEFT_STORE=tcp://" + store,
        absl::StrCat("WEFT_PORTS=", port.endpoint().port)}) {
    for (const std::string flags : {"", "--relay"}) {
      TestProcess run(
          WeftRun("-n 1 " + flags,
                  "echo $WEFT_STORE$WEFT_RELAY $WEFT_TOKEN $WEFT_CLUSTER",
                  where + " WEFT_TOKEN='mine' WEFT_CLUSTER=east "
                          "WEFT_WORLD_SIZE=1 WEFT_NODE_RANK=0"));
      EXPECT_EQ(run.Wait(), 0) << run.err();
      EXPECT_EQ(run.out(), absl::StrCat("[0] ", store, " mine east\n"));
    }
  }
}

// `command`, started from a shell that has run `ulimit FLAGS`.
Strings UnderUlimit(std::string_view flags, Strings command) {
  command.insert(
      command.begin(),
      {"sh", "-c", absl::StrCat("ulimit ", flags, "; exec \"$@\""), "sh"});
  return command;
}

TEST(DescriptorTest, TheSoftLimitBindsTheRanksButNotTheLauncher) {
  if (GetDescriptorLimits().hard < 2048) GTEST_SKIP() << "`ulimit -Hn` is low";
  TestProcess run(UnderUlimit(
      "-Sn 1024",
      WeftRun("-n 300 --no-prefix",
              "echo $WEFT_STORE $WEFT_TOKEN $(ulimit -Sn); exec sleep 600")));
  ASSERT_TRUE(HasPrinted(run, 300)) << run.err();
  // Each connects to the store, as a real rank would.
  std::vector<std::unique_ptr<TcpStore>> clients;
  for (const std::string& line : Lines(run.out())) {
    const Strings words = Words(line);
    ASSERT_EQ(words.at(2), "1024");
    ASSERT_OK_AND_ASSIGN(
        clients.emplace_back(),
        TcpStore::Connect({Endpoint::Parse(words[0]).value(), words[1]}));
  }
  kill(run.pid(), SIGTERM);
  EXPECT_EQ(run.Wait(), 128 + SIGTERM);
}

TEST(DescriptorTest, AHardLimitThatIsTooLowIsNamed) {
  TestProcess run(UnderUlimit("-n 64", WeftRun("-n 30", "exec sleep 600")));
  run.ExpectExit(126, "raise the hard `ulimit -n`");
}

TEST(EnvironmentTest, OnlyRankZeroReadsStandardInput) {
  TestProcess run(
      {"sh", "-c", absl::StrCat("echo hi | ", kWeftRun, " -n 3 cat")});
  EXPECT_EQ(run.Wait(), 0);
  EXPECT_EQ(run.out(), "[0] hi\n");
}

TEST(EnvironmentTest, PathsAreRelativeToWhereBazelRunWasTyped) {
  const std::filesystem::path script = WriteTempFile("#!/bin/sh\necho found");
  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  TestProcess run({"BUILD_WORKING_DIRECTORY=" + script.parent_path().string(),
                   kWeftRun, "-n1", "./" + script.filename().string()});
  EXPECT_EQ(run.Wait(), 0) << run.err();
  EXPECT_EQ(run.out(), "[0] found\n");
}

TEST(OutputTest, LongLinesStayWholeOnASharedStream) {
  Strings command =
      WeftRun("-n 3",
              "line() { head -c 300000 /dev/zero | tr '\\0' $1; }; "
              "line $WEFT_RANK; echo; line e >&2; line $WEFT_RANK");
  command.insert(command.begin(), {"sh", "-c", "\"$@\" 2>&1 | cat", "sh"});
  TestProcess run(command);
  EXPECT_EQ(run.Wait(), 0);
  Strings seen;
  for (const std::string& line : Lines(run.out())) {
    ASSERT_EQ(line.size(), 300004u);
    ASSERT_EQ(line.find_first_not_of(line[4], 4), std::string::npos);
    seen.push_back(line.substr(0, 5));
  }
  EXPECT_THAT(seen,
              UnorderedElementsAre("[0] 0", "[0] 0", "[0] e", "[1] 1", "[1] 1",
                                   "[1] e", "[2] 2", "[2] 2", "[2] e"));
}

TEST(OutputTest, KeepsStreamsApartAndEndsTheLastLine) {
  TestProcess run(WeftRun("-n 1", "printf 'a\\n\\nb'; printf oops >&2"));
  EXPECT_EQ(run.Wait(), 0);
  EXPECT_EQ(run.out(), "[0] a\n[0] \n[0] b\n");
  EXPECT_EQ(run.err(), "[0] oops\n");
}

TEST(OutputTest, CutsALineAtTheLimit) {
  constexpr size_t kLimit = LineForwarder::kLongestLine;
  TestProcess run(WeftRun("-n 1 --no-prefix",
                          absl::StrCat("head -c ", kLimit + 5, " /dev/zero")));
  EXPECT_EQ(run.Wait(), 0);
  EXPECT_EQ(run.out().find('\n'), kLimit);
  EXPECT_EQ(run.out().size(), kLimit + 7);
}

TEST(OutputTest, SurvivesAClosedOrFullStandardOutput) {
  for (const std::string redirection : {"<&- >&-", ">/dev/full"}) {
    Strings command = WeftRun("-n 2", "echo lost; echo kept >&2");
    command.insert(command.begin(),
                   {"sh", "-c", "\"$@\" " + redirection, "sh"});
    TestProcess run(command);
    EXPECT_EQ(run.Wait(), 0) << run.err();
    EXPECT_THAT(run.err(), HasSubstr("[1] kept"));
    EXPECT_EQ(absl::StrContains(run.err(), "output is being lost"),
              redirection == ">/dev/full");
  }
}

class PipedOutputTest : public ::testing::Test {
 protected:
  void SetUp() override {
    int fds[2];
    ASSERT_EQ(pipe2(fds, O_CLOEXEC), 0);
    reader_ = FileDescriptor(fds[0]);
    writer_ = FileDescriptor(fds[1]);
  }

  FileDescriptor reader_, writer_;
};

TEST_F(PipedOutputTest, RanksGetSigpipeWhenTheReaderLeaves) {
  TestProcess run(WeftRun("-n 2", "exec yes"), writer_.get());
  reader_ = FileDescriptor();
  run.ExpectExit(128 + SIGPIPE, "was killed by signal 13");
}

TEST_F(PipedOutputTest, AStalledReaderDoesNotHoldUpAnInterrupt) {
  TestProcess run(WeftRun("-n 2", "exec yes"), writer_.get());
  ASSERT_TRUE(Eventually([&] {
    int unread = 0;
    ioctl(reader_.get(), FIONREAD, &unread);
    return unread > 0;
  }));
  run.Signal(SIGINT);
  EXPECT_EQ(run.Wait(), 128 + SIGINT);
}

TEST(FailureTest, ReturnsTheFirstAndLetsSurvivorsSpeak) {
  // Rank 0 fails only after the launcher has told of rank 1.
  const GateFile gate;
  TestProcess run(WeftRun("-n 2 --grace 10m",
                          "[ $WEFT_RANK = 1 ] && echo why >&2 && exit 7; " +
                              gate.Await() + "echo lost rank 1 >&2; exit 9"));
  ASSERT_TRUE(Eventually([&] { return Lines(run.err()).size() == 2; }));
  gate.Open();
  EXPECT_EQ(run.Wait(), 7);
  EXPECT_THAT(
      Lines(run.err()),
      ElementsAre("[1] why", HasSubstr("ending the job"), "[0] lost rank 1",
                  ContainsRegex("^weft_run: rank 1 .* code 7$")));
}

TEST(FailureTest, ARankThatDiedComesBeforeOneThatWasSeenToEnd) {
  for (const auto& [first, second, code] :
       {std::tuple("exit 7", "kill -KILL $$", 128 + SIGKILL),
        {"exit 7", "kill -SEGV $$", 128 + SIGSEGV},
        {"kill -ABRT $$", "kill -KILL $$", 128 + SIGKILL},
        {"exit 7", "kill -ABRT $$", 7},
        {"kill -SEGV $$", "kill -KILL $$", 128 + SIGSEGV}}) {
    const GateFile gate;
    TestProcess run(WeftRun("-n 2 --grace 10m",
                            absl::StrCat("ulimit -c 0; [ $WEFT_RANK = 1 ] && ",
                                         first, "; ", gate.Await(), second)));
    ASSERT_TRUE(Eventually([&] { return Lines(run.err()).size() == 1; }));
    gate.Open();
    EXPECT_EQ(run.Wait(), code) << first << ", then " << second;
    EXPECT_THAT(Lines(run.err()).back(),
                ContainsRegex(
                    code == 7 ? "rank 1 .* code 7"
                              : absl::StrCat("rank . .* signal ", code - 128)));
  }
}

TEST(FailureTest, ARankThatIsKilledAfterTheGraceIsStillBlamed) {
  const GateFile gate;
  TestProcess run(WeftRun(
      "-n 2 --grace 1ms",
      "if [ $WEFT_RANK = 0 ]; then trap 'kill -KILL $$' TERM; " +
          gate.Opener() + "sleep 600 & wait; fi; " + gate.Await() + "exit 7"));
  EXPECT_EQ(run.Wait(), 128 + SIGKILL);
  EXPECT_THAT(Lines(run.err()).back(), ContainsRegex("rank 0 .* signal 9"));
}

TEST(FailureTest, EndsSurvivorsThatIgnoreSigterm) {
  const GateFile gate;
  TestProcess run(WeftRun("-n 2 --grace 10ms",
                          "if [ $WEFT_RANK = 0 ]; then trap '' TERM; " +
                              gate.Opener() + "sleep 600; fi; " + gate.Await() +
                              "kill -KILL $$"));
  run.ExpectExit(128 + SIGKILL, "rank 1 .* killed by signal 9");
  EXPECT_THAT(run.err(), HasSubstr("killed rank 0, which did not end"));
}

TEST(FailureTest, ARankThatFinishesEarlyIsNone) {
  TestProcess run(WeftRun("-n 2 --grace 1ms",
                          "[ $WEFT_RANK = 0 ] || { sleep 1.5; echo late; }"));
  EXPECT_EQ(run.Wait(), 0);
  EXPECT_EQ(run.out(), "[1] late\n");
}

TEST(FailureTest, ExplainsAProgramThatCannotStart) {
  TestProcess missing({kWeftRun, "-n4", "no-such-program"});
  EXPECT_EQ(missing.Wait(), 127);
  EXPECT_THAT(Lines(missing.err()),
              ElementsAre(HasSubstr("cannot start \"no-such-program\"")));

  const std::string script = WriteTempFile("#!/bin/sh\r\n");
  TestProcess forbidden({kWeftRun, "-n4", script});
  EXPECT_EQ(forbidden.Wait(), 126);
  EXPECT_THAT(forbidden.err(), HasSubstr("chmod +x"));

  std::filesystem::permissions(script, std::filesystem::perms::owner_all);
  TestProcess windows({kWeftRun, "-n4", script});
  windows.ExpectExit(127, "CRLF");
}

// The store that a rank has named with kTellStore, in this line of the output.
constexpr char kTellStore[] = "echo $WEFT_STORE$WEFT_RELAY $WEFT_TOKEN; ";
std::unique_ptr<TcpStore> StoreOf(const TestProcess& run, size_t line) {
  EXPECT_TRUE(HasPrinted(run, line + 1)) << run.err();
  const Strings words = Words(Lines(run.out()).at(line));
  return TcpStore::Connect({Endpoint::Parse(words.at(1)).value(), words.at(2),
                            absl::Seconds(30)})
      .value();
}

TEST(KeepGoingTest, SurvivorsKeepTheirStoreAndDecideTheExitCode) {
  for (const std::string flags : {"", "--relay"}) {
    const GateFile gate;
    TestProcess run(
        WeftRun("-n 3 --grace 1ms --keep-going " + flags,
                absl::StrCat("[ $WEFT_RANK = 0 ] && kill -KILL $$; ",
                             kTellStore, gate.Await(), "sleep 0.2")));
    ASSERT_TRUE(run.AwaitErr("killed by signal 9 (Killed); the others go on"));
    EXPECT_OK(StoreOf(run, 0)->Set("key", "value"));
    gate.Open();
    run.ExpectExit(0, "the job finished, though rank 0");
  }
}

TEST(KeepGoingTest, FailsForAnExitCodeOrIfNobodySurvives) {
  TestProcess mixed(WeftRun("-n 3 --grace 1ms --keep-going",
                            "case $WEFT_RANK in 0) kill -KILL $$;; 1) exit 7;; "
                            "esac; sleep 0.3; echo survived"));
  EXPECT_EQ(mixed.Wait(), 7);
  EXPECT_EQ(mixed.out(), "[2] survived\n");
  TestProcess all(WeftRun("-n 2 --keep-going", "kill -KILL $$"));
  EXPECT_EQ(all.Wait(), 128 + SIGKILL);
}

TEST(RestartTest, EachAttemptKnowsItsNumberAndTheLastDecides) {
  TestProcess mended(WeftRun("-n 1 --restarts 5",
                             "echo $WEFT_ATTEMPT; [ $WEFT_ATTEMPT = 2 ]"));
  EXPECT_EQ(mended.Wait(), 0);
  EXPECT_EQ(mended.out(), "[0] 0\n[0] 1\n[0] 2\n");
  EXPECT_THAT(mended.err(), HasSubstr("code 1; restart 2 of 5"));
  TestProcess spent(WeftRun("-n 2 --restarts 2", "exit 1$WEFT_ATTEMPT"));
  EXPECT_EQ(spent.Wait(), 12);
  TestProcess missing({kWeftRun, "-n1", "--restarts=9", "no-such-program"});
  EXPECT_EQ(missing.Wait(), 127);
  EXPECT_THAT(missing.err(), Not(HasSubstr("restart")));
}

TEST(RestartTest, MeetsNoKeyOfTheAttemptBefore) {
  const GateFile gate;
  const TestProcess run(WeftRun(
      "-n 1 --restarts 1", absl::StrCat(kTellStore, gate.Await(),
                                        "[ $WEFT_ATTEMPT = 1 ] && sleep 600")));
  ASSERT_OK(StoreOf(run, 0)->Set("mine", "stale"));
  gate.Open();
  EXPECT_EQ(StoreOf(run, 1)->Count("").value(), 0);
}

TEST(RestartTest, NeverAfterAnInterruptEvenDuringTheGrace) {
  for (const std::string flags : {"--grace 10m", "--keep-going"}) {
    TestProcess run(WeftRun("-n 2 --restarts 9 " + flags,
                            "[ $WEFT_RANK = 0 ] && exit 3; sleep 600"));
    ASSERT_TRUE(run.AwaitErr("exited with code 3"));
    run.Signal(SIGINT);
    EXPECT_EQ(run.Wait(), flags == "--keep-going" ? 128 + SIGINT : 3);
    EXPECT_THAT(run.err(), Not(HasSubstr("restart")));
  }
}

TEST(SignalTest, ForwardsInterrupts) {
  for (const auto& [number, name] :
       {std::pair(SIGINT, "INT"), std::pair(SIGTERM, "TERM")}) {
    TestProcess run(WeftRun(
        "-n 2", absl::StrCat("trap 'echo caught; exit' ", name,
                             "; echo ready; while :; do sleep 0.02; done")));
    ASSERT_TRUE(HasPrinted(run, 2));
    run.Signal(number);
    EXPECT_EQ(run.Wait(), 128 + number);
    EXPECT_THAT(run.out(), HasSubstr("[0] caught"));
    EXPECT_THAT(run.out(), HasSubstr("[1] caught"));
  }
}

// Prints three pids: the rank's, a child's, and that of a daemon, which has
// left the session and lost its parent. All ignore polite signals.
constexpr char kFamily[] =
    "trap '' INT TERM HUP; echo $$; sleep 600 & echo $!; "
    "(setsid sh -c 'echo $$; exec sleep 600' &); ";

size_t CountAlive(const TestProcess& run) {
  size_t alive = 0;
  for (const std::string& pid : Lines(run.out())) {
    alive += std::filesystem::exists("/proc/" + pid) ? 1 : 0;
  }
  return alive;
}

TEST(OrphanTest, NoneAfterSuccess) {
  const GateFile gate;
  TestProcess run(WeftRun("-n 2 --no-prefix", kFamily + gate.Await()));
  ASSERT_TRUE(HasPrinted(run, 6));
  EXPECT_EQ(CountAlive(run), 6u);
  gate.Open();
  EXPECT_EQ(run.Wait(), 0);
  EXPECT_EQ(CountAlive(run), 0u);
}

TEST(OrphanTest, NoneAfterTheLaunchersGroupIsSignalled) {
  for (const int number : {SIGINT, SIGHUP, SIGKILL}) {
    Strings command =
        WeftRun("-n 2 --no-prefix", absl::StrCat(kFamily, "sleep 600"));
    command.insert(command.begin(), {"--default-signal", "setsid"});
    TestProcess run(command);
    ASSERT_TRUE(HasPrinted(run, 6));
    EXPECT_EQ(CountAlive(run), 6u);
    kill(-run.pid(), number);
    EXPECT_EQ(run.Wait(), number == SIGINT ? 128 + number : -number);
    EXPECT_TRUE(Eventually([&] { return CountAlive(run) == 0; }));
  }
}

class NodesTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_OK_AND_ASSIGN(const auto server, TcpStoreServer::Start({}));
    store_ = server->endpoint().ToString();
  }

  Strings Node(int node, int nodes, std::string_view flags,
               const std::string& script, std::string_view variables = "") {
    return WeftRun(absl::StrCat("--nodes ", nodes, " --node-rank ", node,
                                " --store ", store_, " --grace 10ms ", flags),
                   script, absl::StrCat("WEFT_TOKEN=secret ", variables));
  }

  static constexpr char kIdle[] = "echo ready; sleep 600";
  std::string store_;
};

TEST_F(NodesTest, ALauncherOfAnotherVersionIsRefusedByName) {
  TestProcess zero(Node(0, 2, "-n 1", kIdle));
  const auto store =
      TcpStore::Connect({Endpoint::Parse(store_).value(), "secret"}).value();
  // As the launchers that had no version wrote it.
  ASSERT_OK(store->Set("launch/node/1", "1\t0\t--nodes 2\tnode 1 (b, pid 7)",
                       Lifetime::kConnection));
  zero.ExpectExit(1, "node 0 .* speaks version 1 .* and node 1 another");
}

TEST_F(NodesTest, UnequalNodesAgreeOnRanks) {
  const std::string script =
      "echo $WEFT_WORLD_SIZE $WEFT_NODE_RANK $WEFT_LOCAL_RANK $WEFT_CLUSTER";
  TestProcess two(Node(2, 3, "-n 1 --clusters 2,2", script));
  TestProcess one(Node(1, 3, "-n 2 --clusters 2,2", script));
  TestProcess zero(Node(0, 3, "-n 1 --clusters 2,2", script));
  for (TestProcess* run : {&zero, &one, &two}) {
    EXPECT_EQ(run->Wait(), 0) << run->err();
  }
  EXPECT_THAT(Lines(zero.out() + one.out() + two.out()),
              UnorderedElementsAre("[0] 4 0 0 0", "[1] 4 1 0 0", "[2] 4 1 1 1",
                                   "[3] 4 2 0 1"));
}

TEST_F(NodesTest, NodeZeroStaysAndHearsOfALateFailure) {
  const GateFile gate;
  TestProcess zero(Node(0, 2, "-n 1", "echo done"));
  TestProcess one(Node(1, 2, "-n 1", gate.Await() + "sleep 0.3; exit 5"));
  ASSERT_TRUE(HasPrinted(zero, 1));
  gate.Open();
  one.ExpectExit(5, "rank 1 .* code 5");
  zero.ExpectExit(5, "node 1 .*rank 1 .* code 5");
}

TEST_F(NodesTest, AFailureEndsTheOthers) {
  TestProcess zero(Node(0, 3, "-n 1", kIdle));
  TestProcess one(Node(1, 3, "-n 1", kIdle));
  TestProcess two(Node(2, 3, "-n 1", "exit 4"));
  for (TestProcess* run : {&zero, &one, &two}) {
    run->ExpectExit(4, "node 2 .*rank 2 .* code 4");
  }
}

TEST_F(NodesTest, AllBlameARankThatDiedAfterASurvivorWasSeenToExit) {
  for (const int victim : {0, 1}) {
    const GateFile gate;
    const std::string flags = "-n 1 --grace 10m";
    TestProcess hit(Node(victim, 3, flags, gate.Await() + "kill -KILL $$"));
    TestProcess survivor(Node(2, 3, flags, "exit 4"));
    TestProcess other(Node(1 - victim, 3, flags, gate.Await() + "exit 5"));
    ASSERT_TRUE(hit.AwaitErr("code 4; ending the job"));
    gate.Open();
    const std::string pattern =
        absl::StrCat("node ", victim, " .*rank ", victim, " .* signal 9");
    for (TestProcess* run : {&hit, &survivor, &other}) {
      EXPECT_EQ(run->Wait(), 128 + SIGKILL);
      EXPECT_THAT(Lines(run->err()).back(), ContainsRegex(pattern));
    }
  }
}

TEST_F(NodesTest, AllBlameTheRankThatLeftFirstThoughItExitsLast) {
  for (const bool dies : {false, true}) {
    const GateFile gate;
    const std::string flags = "-n 1 --grace 10m";
    const GateFile left;
    TestProcess zero(
        Node(0, 2, flags, "echo up >&2; " + left.Await() + "exit 4"));
    TestProcess one(Node(1, 2, flags,
                         "ulimit -c 0; echo up >&2; " + gate.Await() +
                             (dies ? "kill -ABRT $$" : "exit 7")));
    ASSERT_TRUE(zero.AwaitErr("] up") && one.AwaitErr("] up"));
    const std::shared_ptr<Store> store =
        TcpStore::Connect({Endpoint::Parse(store_).value(), "secret"}).value();
    const auto job = JobKeys(store, "");
    // Rank 0 has left before, but a new group or a new world has been made
    // since.
    ASSERT_OK(store->Set(kLeavingKey, WireEncode(0)));
    ASSERT_OK(dies ? store->Set(kLeavingKey, "") : job->Set(kEpochKey, ""));
    if (dies) {
      Notify(*job, absl::StrCat(kClaim, "/1"), "");
    } else {
      Notify(*store, kLeavingKey, WireEncode(1));
    }
    left.Open();
    ASSERT_TRUE(one.AwaitErr("code 4; ending the job"));
    gate.Open();
    for (TestProcess* run : {&zero, &one}) {
      EXPECT_EQ(run->Wait(), dies ? 128 + SIGABRT : 7);
      EXPECT_THAT(Lines(run->err()).back(),
                  ContainsRegex(dies ? "node 1 .*rank 1 .* signal 6"
                                     : "node 1 .*rank 1 .* code 7"));
    }
  }
}

TEST_F(NodesTest, ALauncherThatHasSeenFewerRestartsTakesTheJobsCount) {
  const std::string flags = "-n 1 --restarts 1";
  TestProcess zero(Node(0, 2, flags, "echo $WEFT_ATTEMPT; exit 3"));
  {
    // Node 1's launcher, which goes for good between two attempts.
    const Options options = {.nodes = 2, .node_rank = 1, .restarts = 1};
    Nodes first(options, Endpoint::Parse(store_).value(), "secret",
                [](const Failure&) {});
    ASSERT_OK(first.Join(0));
    ASSERT_OK(first.Finish({.succeeded = true}));
    first.AwaitEndOfStore();
  }
  TestProcess one(Node(1, 2, flags, "echo $WEFT_ATTEMPT"));
  one.ExpectExit(3, "rank 0 .* code 3");
  EXPECT_EQ(one.out(), "[1] 1\n");
  zero.ExpectExit(3, "restart 1 of 1");
}

TEST_F(NodesTest, TheWorldSizeThatIsExpectedMustBeTheWholeJobs) {
  for (const int size : {3, 4}) {
    const std::string variable = absl::StrCat("WEFT_WORLD_SIZE=", size);
    TestProcess zero(Node(0, 2, "-n 2", "true", variable));
    TestProcess one(Node(1, 2, "-n 1", "true", variable));
    for (TestProcess* run : {&zero, &one}) {
      EXPECT_EQ(run->Wait(), size == 3 ? 0 : 1) << run->err();
      EXPECT_EQ(absl::StrContains(run->err(), "WEFT_WORLD_SIZE is"), size == 4);
    }
  }
}

TEST_F(NodesTest, ASignalToEitherLauncherEndsTheOther) {
  for (const int number : {SIGTERM, SIGKILL}) {
    for (const int victim : {0, 1}) {
      TestProcess hit(Node(victim, 2, "-n 1", kIdle));
      TestProcess other(Node(1 - victim, 2, "-n 1", kIdle));
      ASSERT_TRUE(HasPrinted(hit, 1) && HasPrinted(other, 1));
      hit.Signal(number);
      const bool killed = number == SIGKILL;
      const std::string pattern = absl::StrCat(
          "node ", victim, " [(].*", killed ? "has died" : "interrupted");
      other.ExpectExit(killed ? 1 : 128 + number, pattern);
      hit.Wait();
    }
  }
}

TEST_F(NodesTest, KeepGoingOutlivesARankAndALauncher) {
  const GateFile gate;
  const std::string flags = "-n 1 --keep-going";
  TestProcess zero(Node(0, 3, flags, "kill -KILL $$"));
  TestProcess one(Node(1, 3, flags, kIdle));
  TestProcess two(Node(2, 3, flags, gate.Await() + "sleep 0.3; echo survived"));
  ASSERT_TRUE(zero.AwaitErr("the others go on") && HasPrinted(one, 1));
  one.Signal(SIGKILL);
  one.Wait();
  gate.Open();
  EXPECT_EQ(zero.Wait(), 0) << zero.err();
  EXPECT_EQ(two.Wait(), 0) << two.err();
  EXPECT_EQ(two.out(), "[2] survived\n");
}

TEST_F(NodesTest, KeepGoingGivesAllNodesOneExitCode) {
  TestProcess zero(Node(0, 2, "-n 1 --keep-going", "sleep 0.3; echo survived"));
  TestProcess one(Node(1, 2, "-n 1 --keep-going", "exit 6"));
  zero.ExpectExit(6, "node 1 .*rank 1 .* code 6");
  one.ExpectExit(6, "node 1 .*rank 1 .* code 6");
  EXPECT_EQ(zero.out(), "[0] survived\n");
}

TEST_F(NodesTest, AllRestartOnANewStoreThoughSomeHadFinished) {
  const GateFile first, last;
  const std::string flags = "-n 1 --restarts 3";
  TestProcess zero(Node(0, 3, flags, "[ $WEFT_ATTEMPT = 3 ] || sleep 600"));
  TestProcess one(Node(1, 3, flags, "true"));
  TestProcess two(
      Node(2, 3, flags,
           absl::StrCat(kTellStore, first.Await(),
                        "[ $WEFT_ATTEMPT = 3 ] || exit 4; ", last.Await())));
  ASSERT_OK(StoreOf(two, 0)->Set("mine", "stale"));
  first.Open();
  EXPECT_EQ(StoreOf(two, 3)->Count("mine").value(), 0);
  last.Open();
  for (TestProcess* run : {&zero, &one, &two}) {
    EXPECT_EQ(run->Wait(), 0) << run->err();
    EXPECT_THAT(run->err(), ContainsRegex("node 2 .* code 4; restart 3 of 3"));
  }
}

TEST_F(NodesTest, AnInterruptOfANodeThatOnlyWaitsEndsAllForGood) {
  for (const int victim : {0, 1}) {
    const std::string flags = "-n 1 --keep-going --restarts 9";
    TestProcess hit(Node(victim, 2, flags, "kill -KILL $$"));
    TestProcess other(Node(1 - victim, 2, flags, kIdle));
    ASSERT_TRUE(hit.AwaitErr("the others go on") && HasPrinted(other, 1));
    hit.Signal(SIGINT);
    for (TestProcess* run : {&hit, &other}) {
      run->ExpectExit(128 + SIGINT, "interrupted");
      EXPECT_THAT(run->err(), Not(HasSubstr("restart")));
    }
  }
}

TEST_F(NodesTest, NoRestartWithoutALauncher) {
  for (const int victim : {0, 1}) {
    TestProcess hit(Node(victim, 2, "-n 1 --restarts 9", kIdle));
    TestProcess other(Node(1 - victim, 2, "-n 1 --restarts 9", kIdle));
    ASSERT_TRUE(HasPrinted(hit, 1) && HasPrinted(other, 1));
    hit.Signal(SIGKILL);
    other.ExpectExit(1, "has died");
    EXPECT_THAT(other.err(), Not(HasSubstr("restart")));
  }
}

TEST_F(NodesTest, NamesWhoIsMissing) {
  TestProcess one(Node(1, 2, "-n 1", kIdle, "WEFT_TIMEOUT=200ms"));
  one.ExpectExit(1, "node 1 cannot join node 0");
  TestProcess zero(Node(0, 3, "-n 1", kIdle, "WEFT_TIMEOUT=2s"));
  zero.ExpectExit(1, "nodes 1, 2 of 3 did not arrive");
}

TEST_F(NodesTest, NamesADuplicate) {
  TestProcess zero(Node(0, 3, "-n 1", kIdle));
  TestProcess one(Node(1, 3, "-n 1", kIdle));
  TestProcess again(Node(1, 3, "-n 1", kIdle));
  for (TestProcess* run : {&zero, &one, &again}) {
    run->ExpectExit(1, "two nodes have --node-rank 1");
    EXPECT_THAT(run->out(), IsEmpty());
  }
}

TEST_F(NodesTest, NamesAContradiction) {
  TestProcess zero(Node(0, 2, "-n 1", kIdle));
  TestProcess one(Node(1, 3, "-n 1", kIdle));
  for (TestProcess* run : {&zero, &one}) {
    run->ExpectExit(1, "node 0 [(][^)]*[)][a-z ]* --nodes 2");
    run->ExpectExit(1, "node 1 [(][^)]*[)][a-z ]* --nodes 3");
  }
}

TEST_F(NodesTest, ClustersMustCoverTheWholeJob) {
  TestProcess zero(Node(0, 2, "-n 2 --clusters 1,1", kIdle));
  TestProcess one(Node(1, 2, "-n 2 --clusters 1,1", kIdle));
  zero.ExpectExit(1, "adds up to 2 ranks, but the job has 4");
  one.ExpectExit(1, "adds up to 2 ranks, but the job has 4");
}

TEST_F(NodesTest, LatecomersDoNotDisturbARunningJob) {
  const GateFile gate;
  TestProcess zero(Node(0, 2, "-n 1", "echo ready; " + gate.Await()));
  TestProcess one(Node(1, 2, "-n 1", gate.Await()));
  ASSERT_TRUE(HasPrinted(zero, 1));

  TestProcess second_zero(Node(0, 2, "-n 1", kIdle));
  second_zero.ExpectExit(1, "only one node may have --node-rank 0");
  TestProcess second_one(Node(1, 2, "-n 1", kIdle));
  second_one.ExpectExit(1, "two nodes have --node-rank 1");
  TestProcess extra(Node(2, 3, "-n 1", kIdle));
  extra.ExpectExit(1, "--nodes 2");
  TestProcess stranger(Node(1, 2, "-n 1", kIdle, "WEFT_TOKEN=other"));
  stranger.ExpectExit(1, "same --store and WEFT_TOKEN");

  gate.Open();
  EXPECT_EQ(zero.Wait(), 0) << zero.err();
  EXPECT_EQ(one.Wait(), 0) << one.err();
}

}  // namespace
}  // namespace weft::launch
