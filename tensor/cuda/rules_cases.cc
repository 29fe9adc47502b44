// Each rule that the fake runtime enforces, put to the driver itself. They run
// on the fake and on a GPU, so a rule that the fake has wrong fails in the
// bundle.
//
// The fake also refuses what CUDA leaves undefined, such as the use of a
// destroyed stream, which no test can put to a real one.

#include <unistd.h>

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <future>
#include <memory>
#include <string>
#include <thread>

#include "absl/time/time.h"
#include "weft/base/testing.h"
#include "weft/tensor/cuda/driver.h"
#include "weft/tensor/cuda/test_streams.h"
#include "weft/tensor/cuda/testing.h"
#include "weft/testing/harness/process.h"

namespace weft::cuda {
namespace {

using ::weft::testing::Capture;
using Gate = ::weft::testing::HostFunctionGate;
using enum Result;

constexpr size_t kSize = 4 << 20;

// How long something is given to happen that must not.
constexpr std::chrono::milliseconds kMoment(100);

const Driver& Cu() { return *LoadDriver(); }

// The test's thread has GPU 0's context, in CUDA's default mode of capture.
class Rules : public ::testing::Test {
 protected:
  void SetUp() override {
    // A child must start afresh, since CUDA does not survive a fork.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    ASSIGN_GPU_OR_SKIP(gpu_, 0);
    ASSERT_OK(gpu_->RunAsCurrent(
        [&] { return CheckDriver("", Cu().CtxGetCurrent(&context_)); }));
    ASSERT_EQ(Cu().CtxSetCurrent(context_), kSuccess);
    ASSERT_OK_AND_ASSIGN(stream_, gpu_->NewStream());
    ASSERT_OK_AND_ASSIGN(remote_, gpu_->Allocate(kSize));
    ASSERT_OK_AND_ASSIGN(pinned_, gpu_->AllocatePinned(kSize));
    ASSERT_EQ(Cu().EventCreate(&event_, kEventDisableTiming), kSuccess);
  }

  void* stream() const { return stream_->native_handle(); }
  char* remote() const { return static_cast<char*>(remote_.get()); }
  char* pinned() const { return static_cast<char*>(pinned_.get()); }

  // Makes the call on another thread with this one's context.
  template <typename Call>
  std::future<Result> Elsewhere(Call call) const {
    return std::async(std::launch::async, [this, call] {
      Cu().CtxSetCurrent(context_);
      return call();
    });
  }

  // Whether `call` waits for what the stream has queued.
  template <typename Call>
  bool Blocks(Call call) {
    Gate gate(*stream_);
    std::future<Result> result = Elsewhere(call);
    const bool blocked =
        result.wait_for(kMoment) == std::future_status::timeout;
    gate.Open();
    EXPECT_EQ(result.get(), kSuccess);
    return blocked;
  }

  // For what CUDA only may do. The fake must do it, and a driver need not.
  static void ExpectOfTheFake(bool strict) {
    if (strict) return;
    char name[64] = {};
    ASSERT_EQ(Cu().DeviceGetName(name, sizeof(name), 0), kSuccess);
    ASSERT_STRNE(name, "a fake GPU");
    GTEST_SKIP() << "this driver is more lenient than the fake";
  }

  Device* gpu_ = nullptr;
  void* context_ = nullptr;
  std::unique_ptr<Stream> stream_;
  std::shared_ptr<void> remote_;
  std::shared_ptr<void> pinned_;
  void* event_ = nullptr;
};

TEST(RulesAtTheStart, NothingWorksBeforeCuInit) {
  if (!LoadDriver().ok() && testing::MaySkipFor(LoadDriver().status())) {
    GTEST_SKIP() << LoadDriver().status().message();
  }
  ASSERT_OK(LoadDriver());
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  int count = 0;
  EXPECT_EXIT(_exit(Cu().DeviceGetCount(&count) == kNotInitialized ? 0 : 1),
              ::testing::ExitedWithCode(0), "");
}

TEST_F(Rules, AForkedChildCannotUseCuda) {
  void* data = nullptr;
  const auto allocate = [&] {
    return Cu().MemAlloc(&data, 1) == kNotInitialized ? 0 : 1;
  };
  EXPECT_EQ(testing::Process::Fork(allocate).Wait(), 0);
}

TEST_F(Rules, AThreadNeedsAContext) {
  std::jthread([] {
    void* made = nullptr;
    EXPECT_EQ(Cu().MemAlloc(&made, 1), kInvalidContext);
    EXPECT_EQ(Cu().StreamCreate(&made, kStreamNonBlocking), kInvalidContext);
    EXPECT_EQ(Cu().EventCreate(&made, kEventDisableTiming), kInvalidContext);
  }).join();
}

TEST_F(Rules, MemoryIsNotEmptyAndIsFreedAsItWasAllocated) {
  void* data = nullptr;
  EXPECT_EQ(Cu().MemAlloc(&data, 0), kInvalidValue);
  EXPECT_EQ(Cu().MemFree(remote() + 256), kInvalidValue);
  EXPECT_EQ(Cu().MemFree(pinned()), kInvalidValue);
  EXPECT_EQ(Cu().MemFreeHost(remote()), kInvalidValue);
}

TEST_F(Rules, TheHostCannotTouchDeviceMemory) {
  EXPECT_DEATH(*static_cast<volatile char*>(remote()) = 1, "");
}

TEST_F(Rules, ACopyStaysWithinItsAllocations) {
  EXPECT_EQ(Cu().MemcpyAsync(remote() + 1, pinned(), kSize, stream()),
            kInvalidValue);
}

TEST_F(Rules, AKernelsIllegalAccessFailsEveryLaterCall) {
  const auto fault = [&] {
    const void* const freed = gpu_->Allocate(kSize)->get();
    stream_
        ->PoisonUnless(static_cast<const uint64_t*>(freed), 0,
                       {{reinterpret_cast<std::byte*>(remote()), 1}})
        .IgnoreError();
    void* data = nullptr;
    return Cu().StreamSynchronize(stream()) == kIllegalAddress &&
           Cu().MemAlloc(&data, 1) == kIllegalAddress;
  };
  EXPECT_EXIT(_exit(fault() ? 0 : 1), ::testing::ExitedWithCode(0), "");
}

TEST_F(Rules, FreeingWaitsForTheWholeGpu) {
  void* data = nullptr;
  ASSERT_EQ(Cu().MemAlloc(&data, kSize), kSuccess);
  ExpectOfTheFake(Blocks([&] { return Cu().MemFree(data); }));
  ASSERT_EQ(Cu().MemHostAlloc(&data, kSize, kHostPortable), kSuccess);
  ExpectOfTheFake(Blocks([&] { return Cu().MemFreeHost(data); }));
}

TEST_F(Rules, OnlyACopyThatAnEngineCanMakeIsQueued) {
  std::string pageable(kSize, 'a');
  EXPECT_TRUE(Blocks([&] {
    return Cu().MemcpyAsync(pageable.data(), remote(), kSize, stream());
  }));
  EXPECT_TRUE(Blocks([&] {
    return Cu().MemcpyAsync(pinned(), pageable.data(), kSize, stream());
  }));

  // One from pageable memory has read it by the time it returns.
  pageable.assign(kSize, 'b');
  ASSERT_EQ(Cu().MemcpyAsync(remote(), pageable.data(), kSize, stream()),
            kSuccess);
  pageable.assign(kSize, 'c');
  Gate gate(*stream_);
  pinned()[kSize - 1] = '?';
  ASSERT_EQ(Cu().MemcpyAsync(pinned(), remote(), kSize, stream()), kSuccess);
  EXPECT_EQ(pinned()[kSize - 1], '?');
  gate.Open();
  ASSERT_EQ(Cu().StreamSynchronize(stream()), kSuccess);
  EXPECT_EQ(pinned()[kSize - 1], 'b');
}

TEST_F(Rules, OnlyAnEventOrdersTwoStreamsAndAsItWasLastRecorded) {
  ASSERT_OK_AND_ASSIGN(const auto other, gpu_->NewStream());
  void* const second = other->native_handle();
  Gate gate(*stream_);
  ASSERT_EQ(Cu().EventRecord(event_, stream()), kSuccess);
  EXPECT_EQ(Cu().StreamSynchronize(second), kSuccess);
  EXPECT_EQ(Cu().StreamSynchronize(nullptr), kSuccess);
  EXPECT_EQ(Cu().EventQuery(event_), kNotReady);

  ASSERT_EQ(Cu().StreamWaitEvent(second, event_, 0), kSuccess);
  ASSERT_EQ(Cu().EventRecord(event_, nullptr), kSuccess);
  auto waiting = Elsewhere([&] { return Cu().StreamSynchronize(second); });
  EXPECT_EQ(waiting.wait_for(kMoment), std::future_status::timeout);
  gate.Open();
  EXPECT_EQ(waiting.get(), kSuccess);
}

TEST_F(Rules, ADestroyedStreamStillRunsWhatItHasQueued) {
  Gate gate(*stream_);
  ASSERT_OK_AND_ASSIGN(const auto end, stream_->Record());
  stream_.reset();
  EXPECT_FALSE(end->Reached().value());
  gate.Open();
  EXPECT_OK(end->Wait(absl::Minutes(1)));
}

TEST_F(Rules, AnEventIsRecordedOnlyOnItsOwnGpu) {
  ASSIGN_GPU_OR_SKIP(Device* const second, 1);
  EXPECT_OK(second->RunAsCurrent([&] {
    EXPECT_EQ(Cu().EventRecord(event_, nullptr), kInvalidHandle);
    return absl::OkStatus();
  }));
}

TEST_F(Rules, AHostFunctionMayNotCallCuda) {
  std::atomic<Result> result = kSuccess;
  const HostFunction allocate = [](void* out) {
    void* data = nullptr;
    *static_cast<std::atomic<Result>*>(out) = Cu().MemAlloc(&data, 1);
  };
  ASSERT_EQ(Cu().LaunchHostFunc(stream(), allocate, &result), kSuccess);
  ASSERT_EQ(Cu().StreamSynchronize(stream()), kSuccess);
  ExpectOfTheFake(result == kNotPermitted);
}

TEST_F(Rules, AHostFunctionHoldsUpThoseOfOtherStreams) {
  ASSERT_OK_AND_ASSIGN(const auto other, gpu_->NewStream());
  struct Progress {
    std::promise<void> begun;
    std::atomic<bool> ended = false;
    std::atomic<bool> overlapped = true;
  } progress;
  const HostFunction slow = [](void* argument) {
    static_cast<Progress*>(argument)->begun.set_value();
    std::this_thread::sleep_for(kMoment);
    static_cast<Progress*>(argument)->ended = true;
  };
  const HostFunction look = [](void* argument) {
    auto* const seen = static_cast<Progress*>(argument);
    seen->overlapped = !seen->ended;
  };
  const std::future<void> begun = progress.begun.get_future();
  ASSERT_EQ(Cu().LaunchHostFunc(stream(), slow, &progress), kSuccess);
  begun.wait();
  ASSERT_EQ(Cu().LaunchHostFunc(other->native_handle(), look, &progress),
            kSuccess);
  ASSERT_EQ(Cu().StreamSynchronize(other->native_handle()), kSuccess);
  ASSERT_EQ(Cu().StreamSynchronize(stream()), kSuccess);
  ExpectOfTheFake(!progress.overlapped);
}

TEST_F(Rules, WhatIsCapturedDoesNotRun) {
  pinned()[0] = 'a';
  pinned()[1] = 'b';
  ASSERT_EQ(Cu().MemcpyAsync(remote(), pinned(), 1, stream()), kSuccess);
  Capture capture(*stream_);
  ASSERT_EQ(Cu().MemcpyAsync(pinned() + 1, remote(), 1, stream()), kSuccess);
  ASSERT_EQ(capture.End(), kSuccess);
  ASSERT_EQ(Cu().StreamSynchronize(stream()), kSuccess);
  EXPECT_EQ(pinned()[1], 'b');
}

TEST_F(Rules, NothingMayWaitForACaptureOrOrderItBehindOtherWork) {
  Capture synchronized(*stream_);
  EXPECT_EQ(Cu().StreamSynchronize(stream()), kCaptureUnsupported);
  EXPECT_EQ(synchronized.End(), kCaptureInvalidated);

  ASSERT_EQ(Cu().EventRecord(event_, nullptr), kSuccess);
  Capture ordered(*stream_);
  EXPECT_EQ(Cu().StreamWaitEvent(stream(), event_, 0), kCaptureIsolation);
  EXPECT_EQ(ordered.End(), kCaptureInvalidated);

  Capture queried(*stream_);
  ASSERT_EQ(Cu().EventRecord(event_, stream()), kSuccess);
  EXPECT_OK(gpu_->RunAsCurrent([&] {  // In the relaxed mode too.
    EXPECT_EQ(Cu().EventQuery(event_), kCapturedEvent);
    return absl::OkStatus();
  }));
  EXPECT_EQ(queried.End(), kCaptureInvalidated);
}

TEST_F(Rules, AnotherThreadSpoilsACaptureUnlessItsModeIsRelaxed) {
  ASSERT_EQ(Cu().EventRecord(event_, nullptr), kSuccess);
  ASSERT_EQ(Cu().StreamSynchronize(nullptr), kSuccess);
  for (const bool allocates : {false, true}) {
    for (const CaptureMode mode :
         {CaptureMode::kRelaxed, CaptureMode::kGlobal}) {
      const bool relaxed = mode == CaptureMode::kRelaxed;
      Capture capture(*stream_);
      void* data = nullptr;
      const auto call = [&] {
        CaptureMode exchanged = mode;
        Cu().ThreadExchangeStreamCaptureMode(&exchanged);
        return allocates ? Cu().MemAlloc(&data, 1) : Cu().EventQuery(event_);
      };
      EXPECT_EQ(Elsewhere(call).get(),
                relaxed ? kSuccess : kCaptureUnsupported);
      EXPECT_EQ(capture.End(), relaxed ? kSuccess : kCaptureInvalidated);
    }
  }
}

}  // namespace
}  // namespace weft::cuda
