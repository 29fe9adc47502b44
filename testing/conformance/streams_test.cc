// What only an accelerator has: streams, events, and a library that can fail.

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/time/clock.h"
#include "weft/process_group/ccl/comm_registry.h"
#include "weft/process_group/ccl/communicator.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/fakes/gpu.h"
#include "weft/testing/fakes/nccl.h"
#include "weft/testing/harness/fake_gpus.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ::testing::Each;
using enum absl::StatusCode;
using enum ReduceOp;

const Layout kNccl = WithFakeGpus({"Nccl", AsThreads, "aa"}, "01");
const Layout kStaged = WithFakeGpus({"Staged", AsThreads, "aa"}, "00");
const Layout kHeter = WithFakeGpus({"Heter", AsThreads, "ab"}, "01");

using fake::Gate;

std::vector<int32_t> Same(int32_t value) { return std::vector(100000, value); }

// The first time, a call is launched only after its check.
void Rehearse(const std::function<Work()>& call) { ASSERT_OK(call().Wait()); }

TEST(Streams, AnAsyncCallReturnsOnceQueuedAndIsOrderedBothWays) {
  RunJob(kNccl, [](Job& job) {
    Rehearse([&] {
      return job.world().AllReduce(Zeros(100000), Zeros(100000), kSum);
    });
    for (const bool run_on_stream : {false, true}) {
      ASSERT_OK_AND_ASSIGN(const auto producer, job.device().NewStream());
      ASSERT_OK_AND_ASSIGN(const auto other, job.device().NewStream());
      Stream& consumer = run_on_stream ? *producer : *other;
      Values out(Same(-1), consumer);
      out.Read();
      Gate gate(*producer);
      const Values in(Same(job.world().rank() + 1), *producer);

      const Work work = job.world().AllReduce(in, out, kSum,
                                              {.async = true,
                                               .stream = producer.get(),
                                               .run_on_stream = run_on_stream});
      if (!run_on_stream) {
        EXPECT_OK(work.OrderBefore(consumer));
      }
      EXPECT_EQ(consumer.Synchronize(absl::Milliseconds(20)).code(),
                kDeadlineExceeded);
      EXPECT_FALSE(work.IsDone());
      gate.Open();
      EXPECT_EQ(out.Read(), Same(3));
      EXPECT_OK(work.Wait());
    }
  });
}

TEST(Streams, ACallThatTheHostDrivesAlsoPrecedesWhatFollowsOnItsStream) {
  for (const Layout& layout : {kStaged, kHeter}) {
    RunJob(layout, [](Job& job) {
      ProcessGroup& world = job.world();
      Values values(Same(world.rank() + 1));
      if (world.rank() == 1) absl::SleepFor(absl::Milliseconds(20));
      const Work work = world.AllReduce(values, values, kSum,
                                        {.async = true, .run_on_stream = true});
      EXPECT_EQ(values.Read(), Same(3));
      EXPECT_OK(work.Wait());
    });
  }
}

TEST(Streams, ADroppedTensorLivesUntilTheDeviceIsDone) {
  // Each rank counts the memory of a GPU of its own.
  const Layout staged =
      WithFakeGpus({"Staged", AsThreads, "aa", "", {BackendKind::kShm}}, "01");
  for (const Layout& layout : {kNccl, staged, kHeter}) {
    RunJob(layout, [](Job& job) {
      ProcessGroup& world = job.world();
      Device& device = job.device();
      Values out(std::vector<uint8_t>(1 << 20));
      out.Read();
      ASSERT_OK(
          world.AllReduce(out, out, kSum).Wait());  // Any workspace exists.
      const size_t before = fake::AllocatedBytes(device);

      Gate gate(device.default_stream());
      const Work work = world.AllReduce(Filled(1 << 20, DType::kUint8, 4), out,
                                        kSum, {.async = true});
      const Work send = world.Send(Filled(1 << 20, DType::kUint8, 5),
                                   1 - world.rank(), {.async = true});
      EXPECT_EQ(fake::AllocatedBytes(device), before + (2 << 20));
      gate.Open();
      EXPECT_OK(work.Wait());
      EXPECT_THAT(out.Read(), Each(8));
      EXPECT_OK(world.Recv(out, 1 - world.rank()).Wait());
      EXPECT_THAT(out.Read(), Each(5));
      EXPECT_OK(send.Wait());
      EXPECT_TRUE(
          Eventually([&] { return fake::AllocatedBytes(device) == before; }));
    });
  }
}

// NCCL has no exclusive or, so that call is staged, between two that are not.
TEST(Streams, LaunchedAndStagedCallsKeepTheirOrderOnAnyStreams) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    ASSERT_OK_AND_ASSIGN(const auto first, job.device().NewStream());
    ASSERT_OK_AND_ASSIGN(const auto second, job.device().NewStream());
    Values values(Same(world.rank() == 0 ? 5 : 3), *second);
    Values sum(Same(0), *second);
    values.Read();
    Rehearse(
        [&] { return world.AllReduce(Zeros(100000), Zeros(100000), kSum); });

    Gate gate(*first);
    (void)world.AllReduce(
        values, sum, kSum,
        {.async = true, .stream = first.get(), .run_on_stream = true});
    (void)world.AllReduce(
        sum, sum, kSum,
        {.async = true, .stream = second.get(), .run_on_stream = true});
    EXPECT_EQ(second->Synchronize(absl::Milliseconds(20)).code(),
              kDeadlineExceeded);
    (void)world.AllReduce(values, values, kBitXor, {.async = true});
    const Work last =
        world.AllReduce(values, values, kProduct, {.async = true});
    gate.Open();
    ASSERT_OK(last.OrderBefore(*second));
    EXPECT_EQ(values.Read(), Same(36));
    EXPECT_EQ(sum.Read(), Same(16));
    EXPECT_OK(last.Wait());
  });
}

TEST(Streams, AMessageOnABusyStreamHoldsUpNoOther) {
  for (const Layout& layout : {kNccl, kStaged}) {
    RunJob(layout, [](Job& job) {
      ProcessGroup& world = job.world();
      ASSERT_OK_AND_ASSIGN(const auto busy, job.device().NewStream());
      Gate gate(*busy);
      Values late(Same(world.rank() + 1), *busy);
      Values prompt(Same(world.rank() + 10));
      const auto pass = [&](const Tensor& tensor,
                            const MessageOptions& options) {
        return world.rank() == 0 ? world.Send(tensor, 1, options)
                                 : world.Recv(tensor, 0, options);
      };
      const Work first = pass(late, {.async = true, .stream = busy.get()});
      EXPECT_OK(pass(prompt, {}).Wait());
      EXPECT_FALSE(first.IsDone());
      gate.Open();
      EXPECT_OK(first.Wait());
      EXPECT_EQ(late.Read(), Same(1));
      EXPECT_EQ(prompt.Read(), Same(10));
    });
  }
}

int Calls(ProcessGroup& group, const std::string& function) {
  return fake::Calls(group.communicator()->native_handle(), function);
}

// Each call also has the all-reduce that confirms it.
TEST(Nccl, EvenCallsUseItsCollectivesAndUnevenOnesItsSends) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    ASSERT_OK(world.AllGather(Zeros(2), Zeros(4)).Wait());
    ASSERT_OK(world.ReduceScatter(Zeros(4), Zeros(2), kSum).Wait());
    ASSERT_OK(
        world.AllReduceList({Zeros(1), Zeros(2)}, {Zeros(1), Zeros(2)}, kAvg)
            .Wait());
    EXPECT_EQ(Calls(world, "ncclAllGather"), 1);
    EXPECT_EQ(Calls(world, "ncclReduceScatter"), 1);
    EXPECT_EQ(Calls(world, "ncclAllReduce"), 2 + 3);
    EXPECT_EQ(Calls(world, "ncclSend"), 0);
    ASSERT_OK(
        world.AllGatherV(Zeros(world.rank() + 1), Zeros(3), {1, 2}).Wait());
    EXPECT_EQ(Calls(world, "ncclSend"), 1);
    EXPECT_EQ(Calls(world, "ncclRecv"), 1);
  });
}

// NCCL connects a pair in its first send, and that launch waits for the peer.
TEST(Nccl, AnAsyncCallWithANewPairReturnsBeforeThePeerMakesIt) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor in = Zeros(4);
    const Tensor out = Zeros(8);
    const std::vector<int64_t> none = {0, 0};
    const Tensor empty = Zeros(0);
    ASSERT_OK(world.Gather(in, out, 0).Wait());
    ASSERT_OK(world.AllToAllV(empty, none, empty, none).Wait());

    if (world.rank() == 1) Meet(job, "returned");
    const Work gather = world.Gather(in, out, 1, {.async = true});
    if (world.rank() == 0) Meet(job, "returned");
    EXPECT_OK(gather.Wait());
  });
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    const Tensor in = Zeros(4);
    const Tensor out = Zeros(4);
    const auto to = [](int rank) {
      return std::vector<int64_t>{rank == 0 ? 4 : 0, rank == 1 ? 4 : 0};
    };
    const std::vector<int64_t> own = to(world.rank());
    const std::vector<int64_t> other = to(1 - world.rank());
    ASSERT_OK(world.AllToAllV(in, own, out, own).Wait());

    if (world.rank() == 1) Meet(job, "returned");
    const Work swap = world.AllToAllV(in, other, out, other, {.async = true});
    if (world.rank() == 0) Meet(job, "returned");
    EXPECT_OK(swap.Wait());
  });
}

TEST(Nccl, ALargeSendTakesTheGroupsOneCommunicator) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    for (const size_t count : {9, 100000, 3000000}) {
      Values message(std::vector<int32_t>(count, world.rank() + 7));
      ASSERT_OK(
          (world.rank() == 0 ? world.Send(message, 1) : world.Recv(message, 0))
              .Wait());
      EXPECT_TRUE(message.Read() == std::vector<int32_t>(count, 7));
    }
    EXPECT_EQ(Calls(world, world.rank() == 0 ? "ncclSend" : "ncclRecv"), 2);
    EXPECT_EQ(fake::LiveCommunicators(), 2);
    Meet(job, "counted");
  });
}

TEST(Nccl, LargeSendsThatCrossBothTakeIt) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    const int peer = 1 - world.rank();
    const Tensor out = Zeros(2 << 20);
    const Tensor in = Zeros(2 << 20);
    // Any one may run out of tries on a busy host.
    int in_a_row = 0;
    for (int turn = 0; turn < 300 && in_a_row < 4; ++turn) {
      const int before = Calls(world, "ncclSend") + Calls(world, "ncclRecv");
      ASSERT_OK(world.SendRecv({{out, peer}}, {{in, peer}}).Wait());
      const int after = Calls(world, "ncclSend") + Calls(world, "ncclRecv");
      in_a_row = after - before == 2 ? in_a_row + 1 : 0;
    }
    EXPECT_EQ(in_a_row, 4);
  });
}

// The first call is new, and so waits for the late rank. The second is not.
TEST(Nccl, AThreadsCallsOnTwoGroupsAreLaunchedInItsOrder) {
  RunJob(WithFakeGpus({"Nccl", AsThreads, "aaa"}, "012"), [](Job& job) {
    ProcessGroup& world = job.world();
    ASSERT_OK_AND_ASSIGN(const auto pair,
                         job.Split(world, "pair", world.rank() / 2));
    const Tensor first = Zeros(5);
    const Tensor second = Zeros(4);
    Rehearse([&] { return pair->Broadcast(second, 0); });

    if (world.rank() == 2) absl::SleepFor(absl::Milliseconds(50));
    const Work earlier = world.Broadcast(first, 0, {.async = true});
    const Work later = pair->Broadcast(second, 0, {.async = true});
    EXPECT_TRUE(Eventually([&] { return Calls(*pair, "ncclBroadcast") == 2; }));
    EXPECT_EQ(Calls(world, "ncclBroadcast"), 1);
    EXPECT_OK(earlier.Wait());
    EXPECT_OK(later.Wait());
  });
}

// Messages of one communicator match in order, so any that overtook a
// collective on one rank alone would get its data.
TEST(Nccl, SendsAndCollectivesFromTwoThreadsKeepOneOrder) {
  RunJob(WithFakeGpus({"Nccl", AsThreads, "aaa"}, "012"), [](Job& job) {
    ProcessGroup& world = job.world();
    const int rank = world.rank();
    const std::jthread collectives = Spawn([&] {
      for (int turn = 0; turn < 30; ++turn) {
        Values values(std::vector<int32_t>(3, turn));
        ASSERT_OK(
            world.AllToAll(values, values, {.async = turn % 2 == 0}).Wait());
        EXPECT_THAT(values.Read(), Each(turn));
        absl::SleepFor(absl::Milliseconds(turn % 5));
      }
    });
    for (int turn = 0; turn < 60; ++turn) {
      const int sender = turn % 3;
      const int receiver = (sender + 1 + turn / 3 % 2) % 3;
      if (rank != sender && rank != receiver) continue;
      Values message(Same(rank == sender ? 1000 + turn : 0));
      ASSERT_OK((rank == sender ? world.Send(message, receiver)
                                : world.Recv(message, sender))
                    .Wait());
      EXPECT_TRUE(message.Read() == Same(1000 + turn));
    }
  });
}

TEST(Nccl, AnErrorLeavesNoGroupOpenAndFailsEveryRank) {
  InAProcess([] {
    Layout layout = kNccl;
    layout.launch = AsThreads;
    RunJob(layout, [](Job& job) {
      ProcessGroup& world = job.world();
      if (world.rank() == 1) {
        fake::FailNext(world.communicator()->native_handle(), "ncclRecv");
      }
      EXPECT_THAT(world.AllToAll(Zeros(4), Zeros(4)).Wait(),
                  FailsWith(kInternal, "ncclRecv failed"));
      EXPECT_EQ(fake::OpenGroups(), 0);
    });
    EXPECT_TRUE(Eventually([] { return fake::LiveCommunicators() == 0; }));
  });
}

TEST(Nccl, AnErrorInTheBackgroundIsFound) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    if (world.rank() == 1)
      fake::LoseLink(world.communicator()->native_handle());
    EXPECT_THAT(world.AllReduce(Zeros(4), Zeros(4), kSum).Wait(),
                FailsWith(kUnavailable, "remote error"));
    EXPECT_TRUE(
        Eventually([&] { return !world.communicator()->native_handle(); }));
  });
}

TEST(Nccl, ADeadlineAbortsTheCommunicatorAndFreesTheStream) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    Rehearse([&] { return world.Broadcast(Zeros(4), 1); });
    if (world.rank() == 0) {
      const Work work = world.Broadcast(
          Zeros(4), 1, {.async = true, .timeout = absl::Milliseconds(100)});
      EXPECT_THAT(work.Wait(), FailsWith(kDeadlineExceeded, "rank 1 ("));
      EXPECT_THAT(world.communicator()->comm_event()->Reached(),
                  absl::StatusOr<bool>(true));
      EXPECT_EQ(world.communicator()->native_handle(), nullptr);
    }
    Meet(job, "end");
  });
}

TEST(Nccl, AFailedCallIsNotDoneWhileTheDeviceMayStillRunIt) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    Rehearse([&] { return world.Broadcast(Zeros(4), 0); });
    if (world.rank() == 1) {
      Meet(job, "launched");
      EXPECT_FALSE(world.Barrier().Wait().ok());
      return;
    }
    Gate gate(job.device().default_stream());
    const Work work = world.Broadcast(Zeros(4), 0, {.async = true});
    Meet(job, "launched");
    EXPECT_TRUE(
        Eventually([&] { return !world.communicator()->native_handle(); }));
    EXPECT_THAT(work.Wait(absl::Milliseconds(50)),
                FailsWith(kDeadlineExceeded, "still in use"));
    gate.Open();
    EXPECT_THAT(work.Wait(), FailsWith(kInvalidArgument, "called barrier"));
  });
}

TEST(Nccl, ARankThatAbortsGivesNoPeerAWrongSuccess) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    Rehearse([&] { return world.Broadcast(Zeros(4), 0); });
    Meet(job, "rehearsed");
    Gate gate(job.device().default_stream());
    const Work work = world.Broadcast(Zeros(4), 0, {.async = true});
    // Behind the group's back, so that the garbage arrives before any news.
    if (world.rank() == 0)
      world.communicator()->Abort(absl::InvalidArgumentError("a fault"));
    gate.Open();
    EXPECT_THAT(work.Wait(), FailsWith(kInvalidArgument, "a fault"));
  });
}

TEST(Nccl, AListOnTheHostBesideOneOnADeviceSaysSo) {
  RunJob(kNccl, [](Job& job) {
    std::vector<float> values(4);
    const Tensor tensor = job.world().rank() == 1
                              ? Tensor::Borrow(absl::MakeSpan(values))
                              : Zeros(4);
    EXPECT_THAT(job.world().BroadcastList({tensor}, 0).Wait(),
                FailsWith(kInvalidArgument, "passed host memory"));
  });
}

TEST(Nccl, ASendIsStagedWhileEitherEndHasACollectiveInFlight) {
  for (const int busy : {0, 1}) {
    RunJob(kNccl, [busy](Job& job) {
      ProcessGroup& world = job.world();
      // Another group's counts too, since the order is the device's.
      ASSERT_OK_AND_ASSIGN(const auto other, job.Split(world, "other", 0));
      const Tensor values = Zeros(4);
      Values message(Same(world.rank() + 7));
      const auto sum = [&] {
        return other->AllReduce(values, values, kSum, {.async = true});
      };
      Rehearse(sum);
      Work work = world.rank() == busy ? sum() : Work();
      ASSERT_OK(
          (world.rank() == 0 ? world.Send(message, 1) : world.Recv(message, 0))
              .Wait());
      EXPECT_EQ(message.Read(), Same(7));
      EXPECT_EQ(Calls(world, "ncclSend") + Calls(world, "ncclRecv"), 0);
      if (world.rank() != busy) work = sum();
      EXPECT_OK(work.Wait());
    });
  }
}

TEST(Nccl, RanksMustAgreeOnWhereTheirTensorsAre) {
  for (const Layout& layout :
       {kNccl, WithFakeGpus({"Heter", AsThreads, "aab"}, "01-")}) {
    RunJob(layout, [](Job& job) {
      std::vector<float> values(50000);
      const Tensor tensor = job.world().rank() == 1
                                ? Tensor::Borrow(absl::MakeSpan(values))
                                : Zeros(50000);
      EXPECT_THAT(job.world().AllReduce(tensor, tensor, kSum).Wait(),
                  FailsWith(kInvalidArgument,
                            "passed host memory, rank 0 passed device memory"));
    });
  }
}

TEST(Nccl, TensorsAndStreamsOnOtherDevicesAreRefused) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    Device& other = fake::Gpu(5);
    const std::string name(job.device().name());
    const Tensor foreign = Tensor::Empty(DType::kFloat32, {4}, other).value();
    const Tensor own = Zeros(4);
    const Tensor odd =
        Tensor::Wrap(static_cast<char*>(own.data()) + 1, DType::kFloat32, {2},
                     {.device = &job.device()})
            .value();
    const auto refused = [](const std::string& why) {
      return FailsWith(kInvalidArgument, why);
    };
    EXPECT_THAT(world.AllReduce(own, foreign, kSum).Wait(),
                refused("on " + name + " and cuda:5"));
    EXPECT_THAT(world.Broadcast(foreign, 0).Wait(),
                refused("communicator is on " + name));
    EXPECT_THAT(
        world.Broadcast(own, 0, {.stream = &other.default_stream()}).Wait(),
        refused("the stream is on cuda:5"));
    EXPECT_THAT(world.Send(own, 0, {.stream = &other.default_stream()}).Wait(),
                refused("the stream is on cuda:5"));
    EXPECT_THAT(world.Broadcast(odd, 0).Wait(), refused("not aligned"));
    EXPECT_OK(world.Broadcast(own, 0).Wait());
  });
}

TEST(Nccl, AMessageMayGoBetweenTheHostAndADevice) {
  RunJob(kNccl, [](Job& job) {
    ProcessGroup& world = job.world();
    for (const size_t count : {3, 2000000}) {
      Stream& stream = world.rank() == 0 ? Device::Host().default_stream()
                                         : job.device().default_stream();
      const Values mine(std::vector<int32_t>(count, world.rank() + 1), stream);
      Values theirs(std::vector<int32_t>(count), stream);
      const int peer = 1 - world.rank();
      ASSERT_OK(world.SendRecv({{mine, peer}}, {{theirs, peer}}).Wait());
      EXPECT_TRUE(theirs.Read() == std::vector<int32_t>(count, peer + 1));
    }
  });
}

TEST(Nccl, AGroupAndItsCommunicatorCanBeGivenARing) {
  RunJob(kNccl, [](Job& job) {
    ccl::CommRegistry registry;
    ASSERT_OK_AND_ASSIGN(auto group, job.Split(job.world(), "experts", 0));
    const ProcessGroup* const address = group.get();
    ASSERT_OK(registry.AddGroup(4, std::move(group)));
    EXPECT_EQ(registry.GetGroup(4)->get(), address);
    ASSERT_OK_AND_ASSIGN(const auto comm, registry.Get(4, job.device()));
    EXPECT_EQ(comm->ring_id(), 4);
    EXPECT_EQ(comm->rank(), job.world().rank());
    EXPECT_THAT(
        registry.GetGroup(5),
        FailsWith(kNotFound, "ring 4 (" + std::string(job.device().name()) +
                                 ", group \"experts\")"));

    ASSERT_OK(registry.Release(4));
    EXPECT_EQ(comm->native_handle(), nullptr);
    EXPECT_THAT(comm->OrderAfter(job.device().default_stream()),
                FailsWith(kFailedPrecondition, "closed"));
  });
}

}  // namespace
}  // namespace weft::testing
