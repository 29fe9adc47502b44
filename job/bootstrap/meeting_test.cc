#include "weft/job/bootstrap/meeting.h"

#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "weft/base/testing.h"
#include "weft/job/bootstrap/fake_launcher_store.h"

namespace weft::testing {
namespace {

using enum absl::StatusCode;
using ::testing::Each;

using Answer = absl::StatusOr<std::string>;

// Longer than the test may take.
constexpr absl::Duration kForever = absl::Hours(1);

struct Attendee {
  int rank = 0;
  int size = 3;
  absl::Duration timeout = kForever;
  absl::Duration delay;
  int64_t calls = INT64_MAX;
  std::string job;
};

class MeetingTest : public ::testing::Test {
 protected:
  // A rank's note is `tag` and its number, and the answer lists all of them.
  Answer Attend(const Attendee& who, const std::string& tag) {
    absl::SleepFor(who.delay);
    FakeLauncherStore store(data_, "", who.calls);
    return MeetThrough(store,
                       {.rank = who.rank,
                        .world_size = who.size,
                        .name = who.job,
                        .timeout = who.timeout},
                       absl::StrCat(tag, who.rank),
                       [&](absl::Span<const std::string> notes) -> Answer {
                         if (tag == "bad")
                           return absl::NotFoundError("no answer");
                         return absl::StrJoin(notes, " ");
                       });
  }

  std::vector<Answer> Hold(const std::vector<Attendee>& all,
                           const std::string& tag = "") {
    std::vector<Answer> answers(all.size());
    std::vector<std::jthread> threads(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      threads[i] = std::jthread([&, i] { answers[i] = Attend(all[i], tag); });
    }
    threads.clear();
    return answers;
  }

  FakeLauncherStore::Data data_;
};

TEST_F(MeetingTest, NothingThatAnAttemptLeavesCountsWhereverItStops) {
  for (int calls = 0; calls < 14; ++calls) {
    for (int late = 0; late < 3; ++late) {
      // Rank 0 stops at each point in turn. The others stop sooner or later.
      Hold({{.rank = 0, .calls = calls},
            {.rank = 1, .calls = 4 + calls * late},
            {.rank = 2, .calls = 20 - calls}},
           "old");
      std::vector<Attendee> all = {{0}, {1}, {2}};
      all[late].delay = absl::Milliseconds(10);
      const std::string tag = absl::StrCat("new", calls, late, "-");
      EXPECT_THAT(Hold(all, tag),
                  Each(Answer(absl::StrCat(tag, "0 ", tag, "1 ", tag, "2"))));
    }
  }
  EXPECT_LE(data_.values.size(), 3);
}

TEST_F(MeetingTest, RanksThatWaitGoOverToARankZeroThatHasStartedAgain) {
  const std::jthread zero([&] {
    EXPECT_THAT(Attend({.rank = 0, .calls = 3}, "old"),
                FailsWith(kAborted, "gone"));
    EXPECT_EQ(Attend({.rank = 0, .delay = absl::Milliseconds(100)}, ""),
              Answer("0 1 2"));
  });
  EXPECT_THAT(Hold({{1}, {2}}), Each(Answer("0 1 2")));
}

TEST_F(MeetingTest, WhoeverTimesOutFirstAllNameTheMissingRanks) {
  EXPECT_THAT(Hold({{0, 2}, {1, 2}}), Each(Answer("0 1")));
  for (const int hasty : {0, 1}) {
    std::vector<Attendee> all = {{0, 4}, {2, 4}};
    all[hasty].timeout = absl::Seconds(1);
    EXPECT_THAT(
        Hold(all),
        Each(FailsWith(
            kDeadlineExceeded,
            "ranks 1 and 3 did not arrive at the launcher's store in 1s")));
  }
}

TEST_F(MeetingTest, RankZeroIsNamedThoughADeadOneHasLeftAMeetingOpen) {
  for (const int calls : {0, 2}) {
    Hold({{.rank = 0, .calls = calls}});
    EXPECT_THAT(Attend({.rank = 1, .timeout = absl::Milliseconds(50)}, ""),
                FailsWith(kDeadlineExceeded, "rank 0 did not arrive"));
  }
}

TEST_F(MeetingTest, RankZerosErrorReachesAllAndNotTheNextMeeting) {
  EXPECT_THAT(Hold({{0}, {1}, {2}}, "bad"),
              Each(FailsWith(kNotFound, "no answer")));
  EXPECT_THAT(Hold({{0, 3}, {1, 2}}),
              Each(FailsWith(kInvalidArgument,
                             "rank 1 has world size 2, rank 0 has 3")));
  EXPECT_THAT(Hold({{.rank = 0, .delay = absl::Milliseconds(20)}, {1}, {2}}),
              Each(Answer("0 1 2")));
}

TEST_F(MeetingTest, JobsOfDifferentNamesShareAStore) {
  const std::jthread other([&] {
    EXPECT_THAT(Hold({{.rank = 0, .size = 2, .job = "b"},
                      {.rank = 1, .size = 2, .job = "b"}},
                     "b"),
                Each(Answer("b0 b1")));
  });
  EXPECT_THAT(Hold({{0}, {1}, {2}}), Each(Answer("0 1 2")));
}

TEST_F(MeetingTest, EachRankWritesTwice) {
  constexpr int kSize = 128;
  std::vector<Attendee> all(kSize);
  for (int rank = 0; rank < kSize; ++rank) all[rank] = {rank, kSize};
  for (const Answer& answer : Hold(all)) EXPECT_OK(answer);
  EXPECT_EQ(data_.changes, 2 * kSize + 2);
}

}  // namespace
}  // namespace weft::testing
