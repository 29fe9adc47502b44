// A harness that lost a rank's failure would let every other test pass.

#include "weft/testing/harness/launch.h"

#include <fcntl.h>
#include <unistd.h>

#include <csignal>

#include "gtest/gtest-spi.h"
#include "gtest/gtest.h"
#include "weft/testing/harness/process.h"

namespace weft::testing {
namespace {

// Three processes, of which the second calls `body`.
void OnRankOne(void (*body)()) {
  AsProcesses({.clusters = "aaa"}, [body](const JobOptions& options) {
    if (options.rank == 1) body();
  });
}

TEST(AsProcesses, ARankThatFailsOrCrashesFailsTheTest) {
  EXPECT_NONFATAL_FAILURE(OnRankOne([] { _exit(1); }), "rank 1 failed");
  EXPECT_NONFATAL_FAILURE(OnRankOne([] { raise(SIGTERM); }), "rank 1 failed");
  // A rank would inherit that macro's reporter, which hides an ADD_FAILURE.
  Process outer = Process::Fork([] {
    dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
    OnRankOne([] { ADD_FAILURE(); });
    return ::testing::Test::HasFailure() ? 7 : 0;
  });
  EXPECT_EQ(outer.Wait(), 7);
}

TEST(Process, DoesNotOutliveItsObjectThoughItIsStopped) {
  pid_t pid = 0;
  {
    Process child = Process::Fork([] { return raise(SIGSTOP); });
    pid = child.pid();
    ASSERT_TRUE(child.WaitForStop());
  }
  EXPECT_NE(kill(pid, 0), 0);
}

}  // namespace
}  // namespace weft::testing
