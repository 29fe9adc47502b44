#include "weft/base/timer.h"

#include <future>

#include "weft/base/testing.h"

namespace weft {
namespace {

TEST(Alarm, GoesOffAtTheEarliestDeadlineAndNotBefore) {
  std::promise<Deadline> rang;
  ASSERT_OK_AND_ASSIGN(const auto timer, Timer::Start());
  Alarm other(*timer, [] { ADD_FAILURE(); });
  other.Set(DeadlineAfter(absl::Hours(1)));
  Alarm alarm(*timer, [&] { rang.set_value(Deadline::clock::now()); });
  const Deadline soon = DeadlineAfter(absl::Milliseconds(20));
  alarm.Set(DeadlineAfter(absl::InfiniteDuration()));
  alarm.Set(soon);
  alarm.Set(DeadlineAfter(absl::Hours(1)));
  std::future<Deadline> when = rang.get_future();
  ASSERT_EQ(when.wait_for(std::chrono::minutes(1)), std::future_status::ready);
  EXPECT_GE(when.get(), soon);
}

}  // namespace
}  // namespace weft
