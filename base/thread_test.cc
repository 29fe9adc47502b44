#include "weft/base/thread.h"

#include <csignal>

#include "weft/base/testing.h"

namespace weft {
namespace {

TEST(Thread, BlocksSignalsOnlyInTheNewThread) {
  const auto blocked = [](int signal) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return sigismember(&mask, signal) == 1;
  };
  bool interrupt = false;
  bool fault = true;
  ASSERT_OK(StartThread("test", [&] {
    interrupt = blocked(SIGINT);
    fault = blocked(SIGSEGV);
  }));
  EXPECT_TRUE(interrupt);
  EXPECT_FALSE(fault);
  EXPECT_FALSE(blocked(SIGINT));
}

}  // namespace
}  // namespace weft
