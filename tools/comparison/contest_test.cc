#include "weft/tools/comparison/contest.h"

#include <sched.h>

#include <string>

#include "weft/base/testing.h"

namespace weft::comparison {
namespace {

using ::weft::testing::FailsWith;

absl::StatusOr<Tables> RunAlone(const std::string& path,
                                const std::string& request) {
  const Settings settings = {.cores = {sched_getcpu()}, .runfiles = "."};
  Contest contest(settings);
  contest.AddTable({.contenders = {"only"}});
  contest.AddRow("row", 0, {{{path}, 2, request}});
  return contest.Run(1);
}

TEST(ContestTest, AWrongResultEndsTheContest) {
  for (const std::string request :
       {"all_reduce float32 64 1", "all_reduce bfloat16 64 1",
        "in_place float32 64 1", "all_reduce float32,int32 640 10",
        "reduce_scatter float32 64 1", "broadcast float32 64 1",
        "all_gather float32 64 1", "all_to_all float32 64 1",
        "send_recv float32 64 1"}) {
    ::testing::internal::CaptureStderr();
    EXPECT_THAT(RunAlone("tools/comparison/idle_worker", request),
                FailsWith(absl::StatusCode::kAborted, request));
    EXPECT_THAT(::testing::internal::GetCapturedStderr(),
                ::testing::HasSubstr("got a wrong result for " + request));
  }
}

TEST(ContestTest, AProgramThatCannotStartIsNamed) {
  EXPECT_THAT(RunAlone("missing", ""),
              FailsWith(absl::StatusCode::kAborted, "missing has ended"));
}

}  // namespace
}  // namespace weft::comparison
