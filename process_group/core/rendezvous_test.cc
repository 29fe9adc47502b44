#include "weft/process_group/rendezvous.h"

#include <latch>
#include <string>
#include <vector>

#include "weft/base/testing.h"
#include "weft/testing/harness/test_ranks.h"
#include "weft/testing/harness/threads.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::weft::testing::FailsWith;
using ::weft::testing::RunRanks;

TEST(Rendezvous, SubsetsGatherInTheirOwnOrder) {
  RunRanks(3, [](const Rendezvous& all) {
    const std::string mine = std::to_string(all.rank());
    EXPECT_THAT(all.AllGather("step", mine).value(),
                ElementsAre("0", "1", "2"));
    if (all.rank() == 1) return;
    const Rendezvous ends = all.Subset("ends", {2, 0});
    EXPECT_EQ(ends.group_rank(ends.rank()), all.rank());
    EXPECT_THAT(ends.AllGather("step", mine + "!").value(),
                ElementsAre("2!", "0!"));
  });
}

TEST(Rendezvous, OnlyTheFirstRankCombines) {
  RunRanks(3, [](const Rendezvous& all) {
    const auto join = [&](const std::vector<std::string>& values) {
      EXPECT_EQ(all.rank(), 0);
      return values[2] + values[1] + values[0];
    };
    EXPECT_EQ(all.Combine("step", std::to_string(all.rank()), join).value(),
              "210");
    EXPECT_THAT(all.AllGather("sparse", all.rank() == 1 ? "x" : "").value(),
                ElementsAre("", "x", ""));
  });
}

TEST(Rendezvous, LeavesNoKeys) {
  const auto store = std::make_shared<MemoryStore>();
  testing::OnThreads(3, [&](int rank) {
    const Rendezvous all =
        Rendezvous::Create(store, rank, 3, absl::Minutes(1)).value();
    EXPECT_OK(all.AllGather("step", "value"));
    EXPECT_OK(all.Subset("turned", {1, 2, 0}).AllGather("step", "value"));
  });
  EXPECT_EQ(store->Count("").value(), 0);
}

TEST(Rendezvous, ATimeoutNamesTheMissing) {
  ASSERT_OK_AND_ASSIGN(const Rendezvous alone,
                       Rendezvous::Create(std::make_shared<MemoryStore>(), 1, 4,
                                          absl::Milliseconds(500)));
  EXPECT_THAT(alone.AllGather("step", ""),
              FailsWith(absl::StatusCode::kDeadlineExceeded,
                        "ranks 0, 2 and 3 did not arrive in 500ms"));
}

TEST(Rendezvous, AbortInterruptsATaskAndLaterSteps) {
  RunRanks(2, [](const Rendezvous& rendezvous) {
    if (rendezvous.rank() == 1) return;
    std::latch interrupted(1);
    const auto task = [&] {
      rendezvous.Abort(absl::UnavailableError("the cause"));
      interrupted.wait();
      return absl::InternalError("a symptom");
    };
    const auto cause = FailsWith(absl::StatusCode::kUnavailable, "the cause");
    EXPECT_THAT(rendezvous.RunInterruptibly("it", task,
                                            [&] { interrupted.count_down(); }),
                cause);
    EXPECT_THAT(rendezvous.AllGather("step", ""), cause);
  });
}

}  // namespace
}  // namespace weft
