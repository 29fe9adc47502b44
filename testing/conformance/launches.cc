// What a stream sees of the calls that NCCL carries, and the rules of NCCL's
// that its fake enforces. They use only the driver, so they run on a GPU too.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/process_group/ccl/communicator.h"
#include "weft/process_group/ccl/vendor.h"
#include "weft/tensor/cuda/test_streams.h"
#include "weft/testing/conformance/suite.h"

namespace weft::testing {
namespace {

using ::testing::Each;
using enum absl::StatusCode;
using enum ReduceOp;

constexpr int64_t kCount = 100000;
constexpr int32_t kPoison = -1;
constexpr absl::Duration kLong = absl::Minutes(5);

// Each byte of a rank's values is its rank plus one, so those of a sum are
// known.
Tensor Own(const ProcessGroup& group, DType dtype = DType::kInt32) {
  return Filled(kCount, dtype, static_cast<char>(group.rank() + 1));
}
int32_t SumOver(const ProcessGroup& group) {
  return group.size() * (group.size() + 1) / 2 * 0x01010101;
}

// Stands for a kernel that takes a tensor for a result.
class Reader {
 public:
  explicit Reader(Stream& stream)
      : stream_(stream),
        seen_(*stream.device().AllocatePinned(kCount * sizeof(int32_t))) {}

  void Queue(const Tensor& tensor) {
    EXPECT_OK(stream_.Copy(tensor.data(), seen_.get(), tensor.nbytes()));
  }

  std::vector<int32_t> Seen() {
    EXPECT_OK(stream_.Synchronize(kLong));
    const auto* const values = static_cast<const int32_t*>(seen_.get());
    return {values, values + kCount};
  }

 private:
  Stream& stream_;
  const std::shared_ptr<void> seen_;
};

// The two ways to have `stream` wait for a call and the host go on. The second
// is how PyTorch makes a call that blocks.
enum class Way : uint8_t { kOrderBefore, kRunOnStream };
constexpr Way kWays[] = {Way::kOrderBefore, Way::kRunOnStream};

struct Ordered {
  Work work;
  absl::Status status;  // What the caller knows when it queues more.
};

Ordered SumBefore(Stream& stream, Way way, ProcessGroup& group,
                  const Tensor& in, const Tensor& out) {
  const Work work =
      group.AllReduce(in, out, kSum,
                      {.async = true,
                       .stream = &stream,
                       .run_on_stream = way == Way::kRunOnStream});
  if (way == Way::kOrderBefore) return {work, work.OrderBefore(stream)};
  return {work, work.IsDone() ? work.Wait() : absl::OkStatus()};
}

TEST_P(Launches, ReleaseAStreamOnceTheRanksAgreeAndNeverWaitForTheDevice) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor in = Own(world);
    const Tensor out = Zeros(kCount, DType::kInt32);
    ASSERT_OK_AND_ASSIGN(const auto stream, job.device().NewStream());
    Reader reader(*stream);
    const Tensor rehearsed = Zeros(kCount, DType::kInt32);
    ASSERT_OK(world.AllReduce(in, rehearsed, kSum).Wait());
    Meet(job, "connected");

    HostFunctionGate gate(*stream);
    std::vector<Work> works;
    for (int call = 0; call < 4; ++call) {
      const std::string made = absl::StrCat("made ", call);
      if (world.rank() == 1) {
        absl::SleepFor(absl::Milliseconds(30));
        ASSERT_OK(job.store().Set(made, ""));
      }
      const auto [work, status] =
          SumBefore(*stream, kWays[call % 2], world, in, out);
      EXPECT_OK(status);
      EXPECT_OK(job.store().Get(made, absl::ZeroDuration()));
      works.push_back(work);
    }
    EXPECT_FALSE(works[0].IsDone());
    reader.Queue(out);
    gate.Open();
    EXPECT_THAT(reader.Seen(), Each(SumOver(world)));
    for (const Work& work : works) EXPECT_OK(work.Wait());
  });
}

// Both kinds of call have been made, and have equal bytes. So nothing in NCCL
// stops them, and they are launched as early as they ever are.
TEST_P(Launches, AMismatchIsAnErrorBeforeAnyStreamGoesOn) {
  for (const Way way : kWays) {
    Run([way](Job& job) {
      ProcessGroup& world = job.world();
      const Tensor integers = Own(world);
      const Tensor floats = Own(world, DType::kFloat32);
      ASSERT_OK_AND_ASSIGN(const auto stream, job.device().NewStream());
      Reader reader(*stream);
      ASSERT_OK(world.AllReduce(integers, integers, kSum).Wait());
      ASSERT_OK(world.AllReduce(floats, floats, kSum).Wait());
      Meet(job, "connected");

      const Tensor& mine = world.rank() == 1 ? floats : integers;
      EXPECT_THAT(SumBefore(*stream, way, world, mine, mine).status,
                  FailsWith(kInvalidArgument, "passed float32[100000]"));
      if (way == Way::kOrderBefore) return;
      reader.Queue(mine);
      EXPECT_THAT(reader.Seen(), Each(kPoison));
    });
  }
}

// The victim agrees to the call, but its device never gets that far.
TEST_P(Launches, WhatFollowsACallInWhichAPeerDiesReadsPoison) {
  for (const Way way : kWays) {
    Run([way](Job& job) {
      ProcessGroup& world = job.world();
      const Tensor in = Own(world);
      const Tensor out = Zeros(kCount, DType::kInt32);
      ASSERT_OK_AND_ASSIGN(const auto stream, job.device().NewStream());
      Reader reader(*stream);
      ASSERT_OK(world.AllReduce(in, out, kSum).Wait());

      std::optional<HostFunctionGate> gate;
      if (world.rank() == 1) gate.emplace(*stream);
      const auto [work, status] = SumBefore(*stream, way, world, in, out);
      ASSERT_OK(status);
      reader.Queue(out);
      Meet(job, "queued");
      if (world.rank() == 1) Die();
      EXPECT_THAT(reader.Seen(), Each(kPoison));
      EXPECT_THAT(work.Wait(), FailsWith(kUnavailable, "rank 1 ("));

      // The GPU is still of use.
      ASSERT_OK_AND_ASSIGN(const auto rest, job.Shrink(world));
      EXPECT_OK(SumBefore(*stream, way, *rest, Own(*rest), out).work.Wait());
      reader.Queue(out);
      EXPECT_THAT(reader.Seen(), Each(SumOver(*rest)));
    });
  }
}

// The root aborts behind its group's back, so the others hear nothing of it and
// their kernels end as if all were well.
TEST_P(Launches, ARankThatAbortsGivesNoPeersStreamGarbage) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor data = Own(world);
    ASSERT_OK_AND_ASSIGN(const auto stream, job.device().NewStream());
    Reader reader(*stream);
    ASSERT_OK(world.Broadcast(data, 0).Wait());

    HostFunctionGate gate(*stream);
    const Work work = world.Broadcast(
        data, 0,
        {.async = true, .stream = stream.get(), .run_on_stream = true});
    reader.Queue(data);
    if (world.rank() == 0) world.communicator()->Abort(absl::DataLossError(""));
    Meet(job, "aborted");
    gate.Open();
    // The source is never poisoned.
    EXPECT_THAT(reader.Seen(), Each(world.rank() == 0 ? 0x01010101 : kPoison));
    EXPECT_FALSE(work.Wait().ok());
    Meet(job, "end");
  });
}

TEST_P(Launches, AreRefusedDuringCaptureWhichGoesOn) {
  Run([](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor data = Own(world);
    ASSERT_OK_AND_ASSIGN(const auto stream, job.device().NewStream());
    // NCCL connects in the first call, which is not to meet the capture.
    ASSERT_OK(world.AllReduce(data, data, kSum).Wait());
    const Work earlier = world.AllReduce(data, data, kSum, {.async = true});
    const auto refused =
        FailsWith(kFailedPrecondition, "does not support stream capture");

    Capture capture(*stream);
    for (const bool run_on_stream : {false, true}) {
      for (const ReduceOp op : {kSum, kBitXor}) {  // The second is staged.
        EXPECT_THAT(world
                        .AllReduce(data, data, op,
                                   {.stream = stream.get(),
                                    .run_on_stream = run_on_stream})
                        .Wait(),
                    refused);
      }
    }
    EXPECT_THAT(world.Send(data, 0, {.stream = stream.get()}).Wait(), refused);
    EXPECT_THAT(world.Recv(data, 0, {.stream = stream.get()}).Wait(), refused);
    EXPECT_THAT(earlier.OrderBefore(*stream), refused);
    EXPECT_THAT(world.communicator()->OrderAfter(*stream), refused);
    EXPECT_OK(earlier.Wait());
    EXPECT_EQ(capture.End(), cuda::Result::kSuccess);
    EXPECT_OK(
        world.AllReduce(data, data, kSum, {.stream = stream.get()}).Wait());
  });
}

TEST_P(Launches, NcclConnectsAPairInItsFirstSendWhichWaitsForThePeer) {
  Run([](Job& job) {
    const int rank = job.world().rank();
    const Tensor data = Own(job.world());
    const MutableBytes bytes(static_cast<std::byte*>(data.data()), 4);
    ccl::Communicator& comm = *job.world().communicator();
    if (rank == 1) {
      absl::SleepFor(absl::Milliseconds(300));
      ASSERT_OK(job.store().Set("receiving", ""));
    }
    if (rank < 2) {
      ASSERT_OK_AND_ASSIGN(const auto end,
                           comm.Launch(nullptr, nullptr, [&](Collectives& on) {
                             return rank == 0 ? on.Exchange({{1, bytes}}, {})
                                              : on.Exchange({}, {{0, bytes}});
                           }));
      EXPECT_OK(job.store().Get("receiving", absl::ZeroDuration()));
      EXPECT_OK(comm.Await(*end, kLong));
    }
    Meet(job, "end");
  });
}

TEST_P(Launches, NcclRefusesTwoRanksOnOneGpu) {
  Run([](Job& job) {
    if (job.world().rank() > 0) return;
    const auto library = GetParam().vendor(0)->LoadLibrary().value();
    EXPECT_THAT(
        ccl::Communicator::Connect(library, *library->NewId(), 0, 2,
                                   {&job.device(), &job.device()}, kLong),
        FailsWith(kInternal, "ncclCommInitRank failed"));
  });
}

}  // namespace
}  // namespace weft::testing
