// The MoE suite through Weft's own CUDA and NCCL code on the fakes, and
// what is special to a device.

#include <cstdlib>
#include <future>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "weft/moe/conformance/fake_kernels.h"
#include "weft/moe/conformance/suite.h"
#include "weft/moe/dispatcher.h"
#include "weft/moe/global_exchange.h"
#include "weft/moe/routing.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/cuda/test_streams.h"
#include "weft/tensor/hip/device.h"
#include "weft/testing/fakes/gpu.h"
#include "weft/testing/harness/fake_gpus.h"

namespace weft::testing {
namespace {

using enum DType;
using ::testing::ElementsAre;

const Layout kNccl = WithFakeGpus({"Nccl", AsThreads, "aaa"}, "012");
const Layout kStaged =
    WithFakeGpus({"StagedBesideAHost", AsProcesses, "aaa"}, "0-0");
const Layout kClusters =
    WithFakeGpus({"NcclInClusters", AsProcesses, "abacb"}, "301-2");
// Weft has no kernels for AMD's GPUs.
const Layout kNoKernels = {.name = "NoKernels",
                           .launch = AsProcesses,
                           .clusters = "aab",
                           .vendor = [](int /*rank*/) {
                             return std::make_shared<ccl::RuntimeVendor>(
                                 hip::Devices(),
                                 [] { return nccl::LoadRccl(""); });
                           }};
const Layout kPair = {
    .name = "Nccl",
    .launch = AsProcesses,
    .clusters = "aa",
    .vendor = [](int /*rank*/) {
      return std::make_shared<fake::Nvidia>(std::vector{0, 1});
    }};

WEFT_CONFORMANCE_SUITE(Moe, kNccl, kStaged, kClusters, kNoKernels);
WEFT_CONFORMANCE_SUITE(MoeErrors, kNccl, kNoKernels);
WEFT_CONFORMANCE_SUITE(MoeRings, kPair);
WEFT_CONFORMANCE_SUITE(MoeLocalRings, kPair);

class OnDevice : public MoeTest {};
WEFT_CONFORMANCE_SUITE(OnDevice, kNccl);

// Counts the host's waits for a stream.
class WatchedStream final : public Stream {
 public:
  explicit WatchedStream(Stream& stream) : stream_(stream) {}

  Device& device() const override { return stream_.device(); }
  void* native_handle() const override { return stream_.native_handle(); }
  absl::Status Copy(const void* from, void* to, size_t bytes) override {
    return stream_.Copy(from, to, bytes);
  }
  absl::Status WaitFor(Event& event) override {
    auto* const watched = dynamic_cast<WatchedEvent*>(&event);
    return stream_.WaitFor(watched != nullptr ? *watched->event : event);
  }
  absl::StatusOr<std::unique_ptr<Event>> Record() override {
    return std::make_unique<WatchedEvent>(stream_.Record().value());
  }
  absl::Status PoisonUnless(const uint64_t* word, uint64_t expected,
                            Ranges ranges) override {
    return stream_.PoisonUnless(word, expected, ranges);
  }

  static inline thread_local int waits = 0;

 private:
  struct WatchedEvent final : Event {
    explicit WatchedEvent(std::unique_ptr<Event> watched)
        : event(std::move(watched)) {}
    absl::StatusOr<bool> Reached() override { return event->Reached(); }
    absl::Status Wait(absl::Duration timeout) override {
      ++waits;
      return event->Wait(timeout);
    }
    void* native_handle() const override { return event->native_handle(); }

    std::unique_ptr<Event> event;
  };

  Stream& stream_;
};

// Stalls the stream at a call's first kernel, until it is opened. A call that
// waited for any of its own kernels or exchanges would never return.
class GatedKernels final : public FakeKernels {
 public:
  absl::Status Permute(const moe::Permutation& permutation,
                       Stream& stream) const override {
    WEFT_RETURN_IF_ERROR(fake::Launch(stream, [open = open_] {
      open.wait();
      return absl::OkStatus();
    }));
    return FakeKernels::Permute(permutation, stream);
  }

  void Open() { gate_.set_value(); }

 private:
  std::promise<void> gate_;
  std::shared_future<void> open_ = gate_.get_future();
};

TEST_P(OnDevice, DispatchWaitsForTheStreamOnceAndCombineNever) {
  Run([](Seat& seat) {
    Fixture& fixture = seat.fixture;
    WatchedStream stream(*seat.run.stream);
    moe::Dispatcher dispatcher(seat.world);
    const Tensor tokens = fixture.Put(kFloat32, {1, 2, 3, 4}, {2, 2});
    const Tensor weights = fixture.Put(kFloat32, {1, 2, 3, 4}, {2, 2});

    GatedKernels first;
    const auto in =
        dispatcher.Dispatch(tokens, fixture.Put(kInt32, {0, 1, 2, 0}, {2, 2}),
                            {.count = 3, .capacity = 99, .pad_to = 4},
                            {.scales = weights, .run = {&stream, &first}});
    EXPECT_EQ(std::exchange(WatchedStream::waits, 0), 1);
    first.Open();
    ASSERT_OK(in);

    GatedKernels second;
    const auto sums = dispatcher.Combine(in->rows, weights, in->plan,
                                         {.run = {&stream, &second}});
    EXPECT_EQ(WatchedStream::waits, 0);
    second.Open();
    ASSERT_OK(sums);
    EXPECT_THAT(fixture.Get(*sums), ElementsAre(3, 6, 21, 28));
  });
}

TEST_P(OnDevice, InputsAndPlansMayBeDroppedWhileTheWorkIsQueued) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    GatedKernels kernels;
    Tensor rows;
    // Freeing waits for the GPU, and so would for the gate.
    Stream& other = seat.job.device().default_stream();
    const Tensor ids = Fixture(other).Put(kInt32, {0, 1, 2}, {3});
    {
      const Tensor tokens = Fixture(other).Put(kFloat32, {1, 2, 3}, {3, 1});
      rows = dispatcher
                 .Dispatch(tokens, ids, {.count = 3},
                           {.run = {seat.run.stream, &kernels}})
                 ->rows;
    }
    kernels.Open();
    EXPECT_EQ(seat.fixture.Get(rows), Floats(3, seat.rank + 1));
  });
}

TEST_P(OnDevice, ASteadyLoopTakesNoMoreMemoryAndTrimFreesIt) {
  Run([](Seat& seat) {
    Device& device = seat.job.device();
    const Tensor tokens = seat.fixture.Poisoned(kFloat32, {3, 8192});
    const Tensor ids = seat.fixture.Put(kInt32, {0, 1, 2}, {3});
    const Tensor weights = seat.fixture.Put(kFloat32, {1, 1, 1}, {3});
    const size_t at_start = fake::AllocatedBytes(device);
    moe::Dispatcher dispatcher(seat.world);
    for (int step = 0; step < 20; ++step) {
      ASSERT_OK_AND_ASSIGN(
          const moe::Dispatched in,
          dispatcher.Dispatch(tokens, ids, {3}, {.run = seat.run}));
      ASSERT_OK(
          dispatcher.Combine(in.rows, weights, in.plan, {.run = seat.run}));
    }
    ASSERT_OK(dispatcher.Wait());
    // One step needs about five times its tokens, and two may overlap.
    EXPECT_LT(fake::AllocatedBytes(device) - at_start, 16 * tokens.nbytes());
    dispatcher.Trim();
    EXPECT_EQ(fake::AllocatedBytes(device), at_start);
  });
}

// Alone, no exchange makes the host wait for the stream.
TEST_P(OnDevice, TheHostRunsOnlyAFewCallsAhead) {
  Run([](Seat& seat) {
    ASSERT_OK_AND_ASSIGN(const auto alone,
                         seat.job.Split(seat.world, "alone", seat.rank));
    Device& device = seat.job.device();
    const Tensor tokens = seat.fixture.Poisoned(kFloat32, {1, 1 << 16});
    moe::Dispatcher dispatcher(*alone);
    ASSERT_OK_AND_ASSIGN(
        const moe::Plan plan,
        dispatcher.MakePlan(seat.fixture.Put(kInt32, {0}, {1}), {1}, seat.run));
    ASSERT_OK(fake::Launch(*seat.run.stream, [] {
      absl::SleepFor(absl::Milliseconds(200));
      return absl::OkStatus();
    }));
    for (int step = 0; step < 50; ++step) {
      ASSERT_OK(dispatcher.Dispatch(tokens, plan, {.run = seat.run}));
    }
    EXPECT_LT(fake::AllocatedBytes(device), 16 * tokens.nbytes());
  });
}

TEST_P(OnDevice, ACallDuringCaptureIsRefused) {
  Run([](Seat& seat) {
    moe::Dispatcher dispatcher(seat.world);
    const Tensor tokens = seat.fixture.Poisoned(kFloat32, {1, 2});
    const Tensor ids = seat.fixture.Put(kInt32, {0}, {1});
    const auto refused =
        FailsWith(absl::StatusCode::kFailedPrecondition, "stream capture");
    Capture capture(*seat.run.stream);
    EXPECT_THAT(dispatcher.Dispatch(tokens, ids, {3}, {.run = seat.run}),
                refused);
    EXPECT_THAT(moe::CountByExpert(ids, 3, seat.run), refused);
    EXPECT_EQ(capture.End(), cuda::Result::kSuccess);
    EXPECT_OK(dispatcher.Dispatch(tokens, ids, {3}, {.run = seat.run}));
  });
}

// WEFT_TIMEOUT is the job's timeout, and so its groups'.
TEST(Timeouts, AWaitForTheStreamEndsAtTheGroupsOrElseAtTheEnvironments) {
  const Layout layout = WithFakeGpus({"Alone", AsProcesses, "a"}, "0");
  layout.launch(layout, [](JobOptions options) {
    options.timeout = absl::Seconds(2);
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    Fixture fixture(job->device().default_stream());
    const Tensor ids = fixture.Put(kInt32, {0}, {1});
    const Tensor counts = fixture.Counts({1});
    moe::Dispatcher dispatcher(job->world());
    const auto after = [](const char* time) {
      return FailsWith(absl::StatusCode::kDeadlineExceeded,
                       std::string("queued work after ") + time);
    };
    setenv("WEFT_TIMEOUT", "50 ms", /*overwrite=*/1);
    const fake::Gate gate(job->device().default_stream());
    EXPECT_THAT(dispatcher.MakePlan(ids, {1}), after("2s"));
    EXPECT_THAT(moe::GlobalCount(job->world(), counts), after("2s"));
    EXPECT_THAT(moe::CountByExpert(ids, 1), after("50ms"));
  });
}

TEST_P(OnDevice, TensorsAndStreamMustShareADevice) {
  Run([](Seat& seat) {
    constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
    moe::Dispatcher dispatcher(seat.world);
    const Tensor tokens = seat.fixture.Poisoned(kFloat32, {1, 2});
    ASSERT_OK_AND_ASSIGN(
        const moe::Plan plan,
        dispatcher.MakePlan(seat.fixture.Put(kInt32, {0}, {1}), {3}, seat.run));
    EXPECT_THAT(dispatcher.Dispatch(
                    tokens, plan,
                    {.scales = *Tensor::Empty(kFloat32, {1}), .run = seat.run}),
                FailsWith(kInvalid, "scales is float32[1], but tokens is on "));
    EXPECT_THAT(dispatcher.Dispatch(
                    tokens, plan, {.run = {&Device::Host().default_stream()}}),
                FailsWith(kInvalid, "the stream belongs to host"));
    EXPECT_THAT(dispatcher.Dispatch(
                    *Tensor::Wrap(static_cast<char*>(tokens.data()) + 1,
                                  kFloat32, {1}, {.device = &tokens.device()}),
                    plan, {.run = seat.run}),
                FailsWith(kInvalid, "not aligned"));
  });
}

}  // namespace
}  // namespace weft::testing
