// Kills, stops and delays a rank at a random point of random calls, on random
// layouts of real processes. A round follows from its seed, but for timing.
//
//   WEFT_CHAOS_ROUNDS=1000 tools/bazel run //testing/faults:chaos_test
//
// WEFT_CHAOS_SEED is the seed of the first round.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "weft/base/deadline.h"
#include "weft/process_group/control_channel.h"
#include "weft/store/tcp_store.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/harness/process.h"
#include "weft/testing/harness/resources.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ::testing::ContainsRegex;

constexpr int kMostRanks = 6;
constexpr absl::Duration kStopTimeout = absl::Seconds(1);
constexpr int kHangSeconds = 120;

enum Fault : uint8_t { kKill, kStop, kDelay };

struct Round {
  explicit Round(uint64_t round_seed) : seed(round_seed) {
    std::mt19937_64 random(seed);
    const auto below = [&](int limit) {
      return static_cast<int>(random() % limit);
    };
    const int size = 3 + below(kMostRanks - 2);
    const int transport = below(5);
    layout = {.launch = AsProcesses, .relay = transport == 4};
    if (transport == 1) layout.backends = {BackendKind::kGloo};
    for (int rank = 0; rank < size; ++rank) {
      layout.clusters +=
          static_cast<char>('a' + (transport >= 3 ? below(3) : 0));
      layout.hosts += static_cast<char>('0' + (transport >= 2 ? below(2) : 0));
    }
    layout.rank_zero_serves = !layout.relay && below(4) == 0;

    const int kind = below(10);
    fault = kind < 6 ? kKill : kind < 8 ? kStop : kDelay;
    victim = below(size);
    call = below(6);
    lag = absl::Microseconds(below(4 << below(12)));
    pause = absl::Milliseconds(1 + below(300));
    if (fault == kKill && !layout.rank_zero_serves && below(3) == 0) {
      second_victim = (victim + 1 + below(size - 1)) % size;
    }
  }

  bool victim_serves() const { return layout.rank_zero_serves && victim == 0; }

  std::string ToString() const {
    return absl::StrFormat(
        "seed %d: clusters %s, hosts %s%s%s%s; rank %d is %s %s after call %d "
        "begins",
        seed, layout.clusters, layout.hosts, layout.relay ? ", relay" : "",
        layout.backends.empty() ? "" : ", Gloo",
        layout.rank_zero_serves ? ", rank 0 serves" : "", victim,
        fault == kKill   ? "killed"
        : fault == kStop ? "stopped"
                         : "delayed",
        absl::FormatDuration(lag), call);
  }

  uint64_t seed;
  Layout layout;
  Fault fault;
  int victim;
  int call;
  absl::Duration lag;
  absl::Duration pause;
  int second_victim = -1;  // Killed `lag` after it calls Shrink.
};

// Shared by the processes of a round.
struct Board {
  std::atomic<int> joined = 0;
  std::atomic<int> victim_calls = 0;  // Begun.
  std::atomic<Deadline> fault = Deadline::max();
  std::atomic<bool> resumed = false;
  struct {
    int collectives = 0;  // The calls up to its last collective that succeeded.
    absl::Duration detection = -absl::InfiniteDuration();
    absl::Duration shrink = -absl::InfiniteDuration();
    uint32_t members = 0;  // Of its last group, a bit for each.
  } ranks[kMostRanks];
};

absl::Duration Since(Deadline start) {
  return absl::FromChrono(Deadline::clock::now() - start);
}

class Player {
 public:
  Player(const Round& round, Board& board, Job& job)
      : round_(round), board_(board), job_(job), random_(round.seed + 1) {}

  void Play() {
    std::jthread saboteur;
    absl::Status status;
    for (int call = 0; status.ok() && !::testing::Test::HasFailure(); ++call) {
      if (rank_ == round_.victim) {
        board_.victim_calls = call + 1;
        if (call == round_.call) saboteur = std::jthread([this] { Strike(); });
      }
      status = Call(call);
      if (round_.fault != kDelay) continue;
      ASSERT_OK(status);
      int32_t over = board_.resumed ? 1 : 0;
      const Tensor flag = Tensor::Borrow(absl::MakeSpan(&over, 1));
      ASSERT_OK(world_.AllReduce(flag, flag, ReduceOp::kMax).Wait());
      if (over != 0) return;
    }
    if (rank_ == round_.victim || status.ok()) return;

    const bool killed = round_.fault == kKill;
    // On a busy machine, the progress query may come before the stop.
    if (!killed && absl::IsDeadlineExceeded(status) &&
        Since(board_.fault) < kAnswerTime) {
      return;
    }
    board_.ranks[rank_].detection =
        Since(killed ? board_.fault.load() : began_);
    EXPECT_THAT(
        std::string(status.message()),
        ContainsRegex(absl::StrCat(
            "rank (", round_.victim, "|", round_.second_victim,
            R"()( \(|, )[^)]*\),? )",
            killed ? "has died" : "(which serves .*)?does not respond")));
    if (killed) Recover();
  }

 private:
  void Strike() {
    absl::SleepFor(round_.lag);
    board_.fault = Deadline::clock::now();
    if (round_.fault == kKill) Die();
    round_.fault == kStop ? Freeze() : Pause(round_.pause);
    board_.resumed = true;
  }

  // Makes a random call, and checks its result if it succeeds.
  absl::Status Call(int call) {
    Case what =
        Case::Random(random_, world_.size(), int64_t{1} << (random_() % 18));
    // A rank that lags may still need the store to connect for an earlier call.
    if (round_.fault == kStop &&
        (call >= round_.call || round_.victim_serves()))
      what.timeout = kStopTimeout;
    const auto kind = random_() % 10;
    began_ = Deadline::clock::now();
    if (kind < 2) return PassAround(what);
    // Making a group has the job's timeout.
    if (kind == 2 && round_.fault != kStop) return MakeGroup(what);

    Trial trial(world_, round_.layout, what);
    WEFT_RETURN_IF_ERROR(trial.Wait());
    trial.Verify();
    board_.ranks[rank_].collectives = call + 1;
    return absl::OkStatus();
  }

  absl::Status PassAround(const Case& what) {
    const auto sent_by = [&](int rank) {
      std::vector<int64_t> values(what.count);
      std::iota(values.begin(), values.end(), (what.seed >> 8) + (rank << 20));
      return values;
    };
    const int size = world_.size();
    const int from = (rank_ + size - 1) % size;
    std::vector<int64_t> out = sent_by(rank_);
    std::vector<int64_t> in(out.size(), -1);
    WEFT_RETURN_IF_ERROR(
        world_
            .SendRecv(
                {{Tensor::Borrow(absl::MakeSpan(out)), (rank_ + 1) % size}},
                {{Tensor::Borrow(absl::MakeSpan(in)), from}},
                {.timeout = what.timeout})
            .Wait());
    EXPECT_TRUE(in == sent_by(from));
    return absl::OkStatus();
  }

  absl::Status MakeGroup(const Case& what) {
    WEFT_ASSIGN_OR_RETURN(const auto group, job_.Split(world_, "passing", 0));
    Trial trial(*group, round_.layout, what);
    absl::Status status = trial.Wait();
    if (status.ok()) trial.Verify();
    if (status.ok() || round_.fault == kDelay) return status;
    // A peer that has left this group may be why it failed.
    return world_.Barrier().Wait();
  }

  void Recover() {
    std::jthread saboteur;
    if (rank_ == round_.second_victim) saboteur = After(round_.lag * 4, Die);
    std::unique_ptr<ProcessGroup> group;
    for (bool settled = false; !settled;) {
      const Deadline start = Deadline::clock::now();
      auto shrunk = job_.Shrink(group ? *group : world_);
      if (round_.victim_serves()) {
        EXPECT_THAT(shrunk, FailsWith(absl::StatusCode::kFailedPrecondition,
                                      "cannot agree without it"));
        return;
      }
      ASSERT_OK_AND_ASSIGN(group, std::move(shrunk));
      auto& result = board_.ranks[rank_];
      result.shrink = std::max(result.shrink, Since(start));
      result.members = 0;
      for (const Member& member : group->members()) {
        result.members |= 1U << member.job_rank;
      }
      settled =
          group->size() == world_.size() - (round_.second_victim < 0 ? 1 : 2);
      // Only the second death ends this.
      while (!settled && group->Barrier().Wait().ok()) {
      }
    }
    Trial(*group, round_.layout, {.count = 30000, .seed = round_.seed})
        .Verify();
  }

  const Round& round_;
  Board& board_;
  Job& job_;
  ProcessGroup& world_ = job_.world();
  const int rank_ = world_.rank();
  std::mt19937_64 random_;
  Deadline began_;
};

void PlayRank(const Round& round, Board& board, const JobOptions& options) {
  alarm(kHangSeconds);  // AsProcesses fails the test on that signal.
  const auto held = [] {
    return std::tuple(CountDescriptors(), CountThreads("weft-"),
                      SegmentSizes().size());
  };
  const auto before = held();
  {
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    // No fault comes before every rank has its world.
    for (++board.joined; board.joined < options.world_size;) {
      absl::SleepFor(absl::Microseconds(200));
    }
    Player(round, board, *job).Play();
  }
  EXPECT_TRUE(Eventually([&] { return held() == before; }));
}

void ExpectEmptyStore(const JobOptions& options) {
  ASSERT_OK_AND_ASSIGN(
      const auto store,
      TcpStore::Connect(
          {options.relay ? *options.relay : *options.store, options.token}));
  EXPECT_TRUE(Eventually([&] { return store->Count("").value() == 0; }));
}

struct Tally {
  int rounds[3] = {};
  absl::Duration death;
  absl::Duration stop;
  absl::Duration shrink;
};

void Play(Round round, Tally& tally) {
  SCOPED_TRACE(round.ToString());
  const std::shared_ptr<Board> board = MakeShared<Board>();
  if (!round.layout.rank_zero_serves)
    round.layout.afterwards = ExpectEmptyStore;
  AsProcesses(round.layout, [&](const JobOptions& options) {
    PlayRank(round, *board, options);
  });
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1) << "a process is left";

  ++tally.rounds[round.fault];
  uint32_t survivors = (1U << round.layout.size()) - 1 - (1U << round.victim);
  if (round.second_victim >= 0) survivors -= 1U << round.second_victim;
  const bool shrinks = round.fault == kKill && !round.victim_serves();
  for (int rank = 0; rank < round.layout.size(); ++rank) {
    if ((survivors >> rank & 1) == 0) continue;
    const auto& result = board->ranks[rank];
    EXPECT_LE(result.collectives, board->victim_calls)
        << "rank " << rank << " finished a call that the victim never made";
    EXPECT_EQ(result.members, shrinks ? survivors : 0) << "rank " << rank;
    absl::Duration& slowest = round.fault == kKill ? tally.death : tally.stop;
    slowest = std::max(slowest, result.detection);
    tally.shrink = std::max(tally.shrink, result.shrink);
  }
}

int Setting(const char* name, int fallback) {
  const char* const text = std::getenv(name);
  EXPECT_TRUE(text == nullptr || absl::SimpleAtoi(text, &fallback))
      << name << " must be a number";
  return fallback;
}

TEST(ChaosTest, NoHangNoWrongSuccessNoCrashAndNothingLeft) {
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const int first = Setting("WEFT_CHAOS_SEED", 0);
  const int rounds = Setting("WEFT_CHAOS_ROUNDS", 30);
  Tally tally;
  for (int round = 0; round < rounds && !HasFailure(); ++round) {
    Play(Round(first + round), tally);
  }
  absl::PrintF(
      "%d kills: the slowest was named in %s, and the slowest Shrink took %s\n"
      "%d stops: the slowest call with a timeout of %s failed after %s\n"
      "%d delays\n",
      tally.rounds[kKill], absl::FormatDuration(tally.death),
      absl::FormatDuration(tally.shrink), tally.rounds[kStop],
      absl::FormatDuration(kStopTimeout), absl::FormatDuration(tally.stop),
      tally.rounds[kDelay]);
}

}  // namespace
}  // namespace weft::testing
