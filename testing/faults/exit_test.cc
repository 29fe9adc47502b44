// How the process of a rank 0 that serves the store ends, while rank 1 works.

#include <csignal>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/base/testing.h"
#include "weft/net/test_sockets.h"
#include "weft/testing/harness/test_process.h"

namespace weft::testing {
namespace {

// The backend, and the program's mode.
class Exit
    : public ::testing::TestWithParam<std::tuple<const char*, const char*>> {
 protected:
  TestProcess Start(int rank, int code = 0) {
    const auto [backend, mode] = GetParam();
    return TestProcess(
        {"--default-signal", absl::StrCat("WEFT_RANK=", rank),
         "WEFT_WORLD_SIZE=2", "WEFT_STORE=" + port_.endpoint().ToString(),
         "WEFT_TIMEOUT=1h", absl::StrCat("WEFT_BACKEND=", backend),
         "testing/faults/leaver", mode, absl::StrCat(code), gate_.path()});
  }

  static bool IsExiting(const TestProcess& zero) {
    return Eventually([&] { return zero.out() == "exiting\n"; });
  }

  const ReservedPort port_;
  const GateFile gate_;
};
INSTANTIATE_TEST_SUITE_P(, Exit,
                         ::testing::Values(std::tuple("shm", "local"),
                                           std::tuple("gloo", "local"),
                                           std::tuple("shm", "static"),
                                           std::tuple("shm", "fork")));

TEST_P(Exit, WithAnErrorWaitsForNobody) {
  TestProcess zero = Start(0, 3);
  TestProcess one = Start(1);
  EXPECT_EQ(zero.Wait(), 3) << zero.err();
  EXPECT_TRUE(one.Running()) << one.err();
}

TEST_P(Exit, WithSuccessServesTheStoreUntilTheOthersHaveLeft) {
  TestProcess zero = Start(0);
  TestProcess one = Start(1);
  ASSERT_TRUE(IsExiting(zero));
  absl::SleepFor(absl::Milliseconds(300));
  EXPECT_TRUE(zero.Running());
  gate_.Open();
  EXPECT_EQ(one.Wait(), 0) << one.err();
  EXPECT_EQ(zero.Wait(), 0) << zero.err();
}

TEST_P(Exit, CtrlCEndsTheWait) {
  TestProcess zero = Start(0);
  const TestProcess one = Start(1);
  ASSERT_TRUE(IsExiting(zero));
  zero.Signal(SIGINT);
  EXPECT_EQ(zero.Wait(), -SIGINT);
}

}  // namespace
}  // namespace weft::testing
