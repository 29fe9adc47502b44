#include "weft/store/meeting.h"

#include <memory>
#include <optional>

#include "weft/base/testing.h"
#include "weft/store/memory_store.h"

namespace weft {
namespace {

using ::testing::ElementsAre;
using ::weft::testing::FailsWith;

TEST(Meeting, KeepsRecordsThatHaveGoneAndNamesTheMissing) {
  MemoryStore store;
  Meeting meeting(store);
  ASSERT_OK(meeting.Watch(""));
  EXPECT_EQ(meeting.Claim("a/b", 2, "two").value(), std::nullopt);
  EXPECT_EQ(meeting.Claim("a/b", 2, "twin").value(), "two");
  ASSERT_OK(Meeting(*store.NewClient()).Post("a/b", 0, "zero"));
  EXPECT_THAT(meeting.Gather("a/b", {2, 0}, Never()).value().records,
              ElementsAre("two", "zero"));
  EXPECT_THAT(meeting.Gather("a/b", {3, 2, 1}, Deadline()).value().missing,
              ElementsAre(3, 1));
}

TEST(Meeting, AnAbortFailsTheStepsThatWereNotCompleteBeforeIt) {
  MemoryStore store;
  Meeting meeting(store);
  ASSERT_OK(meeting.Watch("", [](auto, int, auto record) {
    return record ? absl::OkStatus() : absl::UnavailableError("it has gone");
  }));
  ASSERT_OK(Meeting(*store.NewClient()).Post("before", 1, ""));
  const auto gone = FailsWith(absl::StatusCode::kUnavailable, "it has gone");
  EXPECT_THAT(meeting.AwaitAbort(Never()), gone);
  meeting.Note("after", 1, "");
  EXPECT_OK(meeting.Gather("before", {1}, Never()));
  EXPECT_THAT(meeting.Gather("after", {1}, Never()), gone);
}

}  // namespace
}  // namespace weft
