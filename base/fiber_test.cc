#include "weft/base/fiber.h"

#include <csignal>
#include <new>
#include <string>
#include <thread>

#include "weft/base/out_of_memory.h"
#include "weft/base/testing.h"

namespace weft {
namespace {

TEST(Fiber, GoesOnWhereItStoppedOnAnyThreadAndCanBeUsedAgain) {
  ASSERT_OK_AND_ASSIGN(const auto fiber, Fiber::Create());
  std::string steps;
  for (const char first : {'a', 'x'}) {
    fiber->Start([&] {
      for (char step = first; step < first + 2; ++step) {
        steps += step;
        fiber->Suspend();
      }
    });
    fiber->Resume();
    steps += '.';
    std::jthread([&] { fiber->Resume(); }).join();
    EXPECT_FALSE(fiber->finished());
    fiber->Resume();
    EXPECT_TRUE(fiber->finished());
  }
  EXPECT_EQ(steps, "a.bx.y");
}

TEST(Fiber, TakesNoSignalsAndCanCatchExceptions) {
  const auto blocked = [] {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, nullptr, &mask);
    return sigismember(&mask, SIGINT) == 1;
  };
  ASSERT_OK_AND_ASSIGN(const auto fiber, Fiber::Create());
  absl::Status status;
  fiber->Start([&] {
    EXPECT_TRUE(blocked());
    status = CatchOutOfMemory([]() -> absl::Status { throw std::bad_alloc(); });
  });
  fiber->Resume();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_FALSE(blocked());
}

}  // namespace
}  // namespace weft
