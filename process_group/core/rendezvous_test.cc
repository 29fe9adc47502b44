#include "weft/process_group/rendezvous.h"

#include <latch>
#include <string>

#include "weft/base/testing.h"
#include "weft/testing/harness/test_ranks.h"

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
