#include "weft/process_group/ccl/comm_registry.h"

#include <cstdint>
#include <cstdlib>
#include <functional>
#include <string>
#include <vector>

#include "weft/base/testing.h"
#include "weft/process_group/ccl/nccl/nccl.h"
#include "weft/store/memory_store.h"
#include "weft/testing/fakes/gpu.h"
#include "weft/testing/fakes/nccl.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ccl::CommRegistry;
using ccl::Ownership;
using fake::Gpu;
using enum absl::StatusCode;

class Registry : public ::testing::Test {
 protected:
  ~Registry() override { EXPECT_EQ(fake::LiveCommunicators(), 0); }

  // An all-reduce as a framework would make it: on the native handle, with its
  // input and output on another stream.
  int32_t Sum(ccl::Communicator& comm, int32_t value) {
    Device& device = comm.device();
    Stream& compute = device.default_stream();
    const std::shared_ptr<void> memory = *device.Allocate(sizeof(value));
    const auto compute_before = comm.compute_event();
    const auto comm_before = comm.comm_event();
    EXPECT_OK(compute.Copy(&value, memory.get(), sizeof(value)));
    EXPECT_OK(comm.OrderAfter(compute));
    EXPECT_OK(device.RunAsCurrent([&] {
      return library_->AllReduce(
          {comm.native_handle(), comm.stream().native_handle()}, memory.get(),
          memory.get(), 1, DType::kInt32, ReduceOp::kSum);
    }));
    EXPECT_OK(comm.OrderBefore(compute));
    EXPECT_NE(comm.compute_event(), compute_before);
    EXPECT_NE(comm.comm_event(), comm_before);
    int32_t sum = -1;
    EXPECT_OK(compute.Copy(memory.get(), &sum, sizeof(sum)));
    EXPECT_OK(compute.Synchronize(absl::Minutes(5)));
    return sum;
  }

  void* NativeHandle(Device& device) {
    absl::StatusOr<void*> handle;
    EXPECT_OK(device.RunAsCurrent([&] {
      return (handle = library_->Connect(*library_->NewId(), {0, 1})).status();
    }));
    return *handle;
  }

  const std::shared_ptr<ccl::Library> library_ = *nccl::Load("");
  const MemoryStore store_;
};

TEST_F(Registry, FollowsTheTimeoutOfTheEnvironment) {
  setenv("WEFT_TIMEOUT", " 50 MS\n", /*overwrite=*/1);
  EXPECT_THAT(
      CommRegistry(library_).Create(0, store_.NewClient(), 0, 2, Gpu(0)),
      FailsWith(kDeadlineExceeded, "50ms"));
  setenv("WEFT_TIMEOUT", "soon", /*overwrite=*/1);
  EXPECT_THAT(CommRegistry(library_).CreateLocal(0, {&Gpu(0)}),
              FailsWith(kInvalidArgument, "WEFT_TIMEOUT: "));
  unsetenv("WEFT_TIMEOUT");
}

TEST_F(Registry, CreatesFromAnId) {
  ASSERT_OK_AND_ASSIGN(const std::string id, CommRegistry(library_).NewId());
  OnThreads(3, [&](int rank) {
    CommRegistry registry(library_);
    ASSERT_OK_AND_ASSIGN(const auto comm,
                         registry.Create(7, id, rank, 3, Gpu(rank)));
    EXPECT_EQ(comm->ring_id(), 7);
    EXPECT_EQ(comm->rank(), rank);
    EXPECT_EQ(comm->size(), 3);
    EXPECT_EQ(&comm->device(), &Gpu(rank));
    EXPECT_EQ(*registry.Get(7), comm);
    EXPECT_EQ(*registry.RingOf(comm->native_handle()), 7);
    EXPECT_EQ(Sum(*comm, 1 << rank), 7);
  });
}

TEST_F(Registry, CreatesThroughAStoreAgainAndAgainAndLeavesNoKeys) {
  OnThreads(3, [&](int rank) {
    CommRegistry registry(library_);
    const std::shared_ptr<Store> store = store_.NewClient();
    for (int turn = 0; turn < 5; ++turn) {
      ASSERT_OK_AND_ASSIGN(const auto comm,
                           registry.Create(0, store, rank, 3, Gpu(rank)));
      EXPECT_EQ(Sum(*comm, turn), 3 * turn);
      if (turn == 4) {
        EXPECT_EQ(*store->Count(""), 0);
      }
      ASSERT_OK(registry.Release(0));
    }
  });
}

TEST_F(Registry, CreatesForAllDevicesOfAProcess) {
  CommRegistry registry(library_);
  ASSERT_OK_AND_ASSIGN(const auto comms,
                       registry.CreateLocal(1, {&Gpu(2), &Gpu(0)}));
  EXPECT_EQ(registry.Get(1, Gpu(0)).value()->rank(), 1);
  EXPECT_THAT(
      registry.Get(1),
      FailsWith(kInvalidArgument,
                "so name one; the registry has ring 1 (cuda:2, cuda:0)"));
  OnThreads(2, [&](int rank) { EXPECT_EQ(Sum(*comms[rank], rank + 4), 9); });

  ASSERT_OK(registry.Release(1, Gpu(2)));
  EXPECT_EQ(*registry.Get(1), comms[1]);
}

TEST_F(Registry, CreatesForSeveralDevicesOfSeveralProcesses) {
  ASSERT_OK_AND_ASSIGN(const std::string id, library_->NewId());
  OnThreads(2, [&](int process) {
    CommRegistry registry(library_);
    std::vector devices = {&Gpu(2 * process), &Gpu(2 * process + 1)};
    ASSERT_OK_AND_ASSIGN(const auto even,
                         registry.CreateAcross(0, id, process, 2, devices));
    EXPECT_EQ(even[1]->rank(), 2 * process + 1);
    OnThreads(
        2, [&](int i) { EXPECT_EQ(Sum(*even[i], 1 << even[i]->rank()), 15); });

    if (process == 0) devices.push_back(&Gpu(4));
    ASSERT_OK_AND_ASSIGN(
        const auto uneven,
        registry.CreateAcross(1, store_.NewClient(), process, 2, devices));
    EXPECT_EQ(uneven[1]->rank(), 3 * process + 1);
    OnThreads(3 - process, [&](int i) {
      EXPECT_EQ(Sum(*uneven[i], 1 << uneven[i]->rank()), 31);
    });
  });
}

TEST_F(Registry, BuildsTheRingsOfAHierarchy) {
  OnThreads(5, [&](int rank) {
    CommRegistry registry(library_);
    ASSERT_OK_AND_ASSIGN(const auto rings,
                         registry.CreateHierarchy(1, 2, store_.NewClient(),
                                                  rank, 5, 2, Gpu(rank)));
    constexpr int kNodes[] = {0b00011, 0b01100, 0b10000};
    EXPECT_EQ(Sum(**registry.Get(1), 1 << rank), kNodes[rank / 2]);
    EXPECT_EQ(Sum(**registry.Get(2), 1 << rank),
              rank % 2 == 0 ? 0b10101 : 0b01010);
    EXPECT_EQ(rings.inner->rank(), rank % 2);
    EXPECT_EQ(rings.outer->rank(), rank / 2);
  });
}

TEST_F(Registry, AdoptingReplacesACommunicatorThatStaysUsable) {
  CommRegistry registry(library_);
  void* const first = NativeHandle(Gpu(0));
  void* const second = NativeHandle(Gpu(0));
  ASSERT_OK_AND_ASSIGN(auto old,
                       registry.Adopt(3, first, Gpu(0), Ownership::kTake));
  ASSERT_OK(registry.Adopt(3, second, Gpu(0), Ownership::kBorrow));
  EXPECT_EQ(registry.Get(3).value()->native_handle(), second);
  EXPECT_THAT(registry.RingOf(first), FailsWith(kNotFound, "ring 3 (cuda:0)"));
  EXPECT_THAT(registry.Adopt(4, first, Gpu(0), Ownership::kTake),
              FailsWith(kAlreadyExists, "ring 3"));
  EXPECT_EQ(Sum(*old, 5), 5);

  old.reset();
  registry.ReleaseAll();
  EXPECT_EQ(fake::LiveCommunicators(), 1);
  EXPECT_OK(library_->Destroy(second));
}

TEST_F(Registry, ReleasingWaitsForWhatIsQueued) {
  CommRegistry registry(library_);
  const int32_t value = 6;
  const std::shared_ptr<void> in = *Gpu(0).Allocate(4);
  const std::shared_ptr<void> out = *Gpu(0).Allocate(4);
  ASSERT_OK(Gpu(0).Copy(&value, in.get(), 4));
  ASSERT_OK(registry.CreateLocal(0, {&Gpu(0)}));
  const auto sum = [&](Collectives& on) {
    return on.ReduceTo(0, {static_cast<std::byte*>(in.get()), 4},
                       {static_cast<std::byte*>(out.get()), 4},
                       {ReduceOp::kSum, DType::kInt32, DType::kInt32});
  };
  ASSERT_OK(
      registry.Get(0).value()->Launch(&Gpu(0).default_stream(), nullptr, sum));
  registry.ReleaseAll();
  int32_t result = 0;
  ASSERT_OK(Gpu(0).Copy(out.get(), &result, 4));
  EXPECT_EQ(result, value);
}

TEST_F(Registry, OrderBeforeCoversALaunchOnAnotherStream) {
  ASSERT_OK_AND_ASSIGN(const auto comms,
                       CommRegistry(library_).CreateLocal(0, {&Gpu(0)}));
  ASSERT_OK_AND_ASSIGN(const auto other, Gpu(0).NewStream());
  const int32_t value = 6;
  int32_t result = 0;
  ASSERT_OK(comms[0]->Launch(other.get(), nullptr, [&](Collectives& on) {
    return on.Copy(BytesOf(value), reinterpret_cast<std::byte*>(&result));
  }));
  ASSERT_OK(comms[0]->OrderBefore(Gpu(0).default_stream()));
  ASSERT_OK(Gpu(0).default_stream().Synchronize(absl::Minutes(5)));
  EXPECT_EQ(result, value);
}

TEST_F(Registry, ErrorsListWhatExists) {
  CommRegistry registry(library_);
  EXPECT_THAT(registry.Get(0),
              FailsWith(kNotFound, "the registry has no rings"));
  ASSERT_OK(registry.CreateLocal(0, {&Gpu(0)}));
  ASSERT_OK(registry.CreateLocal(2, {&Gpu(1)}));
  const char* const all = "the registry has ring 0 (cuda:0), ring 2 (cuda:1)";
  EXPECT_THAT(registry.Get(1), FailsWith(kNotFound, all));
  EXPECT_THAT(registry.Get(0, Gpu(1)), FailsWith(kNotFound, all));
  EXPECT_THAT(registry.GetGroup(0), FailsWith(kNotFound, all));
  EXPECT_THAT(registry.RingOf(nullptr), FailsWith(kNotFound, all));
  EXPECT_THAT(registry.Release(1), FailsWith(kNotFound, all));
  EXPECT_THAT(registry.CreateLocal(0, {&Gpu(0)}),
              FailsWith(kAlreadyExists, all));
}

TEST_F(Registry, RefusesWrongArguments) {
  CommRegistry registry(library_);
  const auto refused = [](const char* why) {
    return FailsWith(kInvalidArgument, why);
  };
  EXPECT_THAT(registry.CreateLocal(-1, {&Gpu(0)}), refused("negative"));
  EXPECT_THAT(registry.CreateLocal(0, {}), refused("no devices"));
  EXPECT_THAT(registry.CreateLocal(0, {&Gpu(0), &Gpu(0)}),
              refused("of its own"));
  EXPECT_THAT(registry.CreateLocal(0, {&Device::Host()}),
              refused("of its own"));
  EXPECT_THAT(registry.Create(0, "short", 0, 1, Gpu(0)),
              refused("128 bytes, not 5"));
  EXPECT_THAT(registry.Create(0, store_.NewClient(), 2, 2, Gpu(0)),
              refused("rank 2 is out of range"));
  EXPECT_THAT(registry.Adopt(0, nullptr, Gpu(0), Ownership::kTake),
              refused("null"));
  EXPECT_THAT(CommRegistry().NewId(),
              FailsWith(kFailedPrecondition, "without a library"));
  OnThreads(2, [&](int rank) {
    EXPECT_THAT(CommRegistry(library_).CreateHierarchy(
                    0, 1, store_.NewClient(), rank, 2, rank + 1, Gpu(rank)),
                refused("in nodes of"));
  });
}

TEST_F(Registry, CreationHasADeadline) {
  CommRegistry hasty(library_, absl::Milliseconds(100));
  EXPECT_THAT(hasty.Create(0, store_.NewClient(), 0, 3, Gpu(0)),
              FailsWith(kDeadlineExceeded,
                        "making ring 0: ranks 1 and 2 did not arrive"));

  ASSERT_OK_AND_ASSIGN(const std::string id, hasty.NewId());
  EXPECT_THAT(hasty.Create(0, id, 0, 2, Gpu(0)),
              FailsWith(kDeadlineExceeded,
                        "nccl did not connect rank 0 of 2 in 100ms"));
  // If the peer comes after all, the rank that gave up frees its end.
  ASSERT_OK_AND_ASSIGN(const auto late,
                       CommRegistry(library_).Create(0, id, 1, 2, Gpu(1)));
  const std::shared_ptr<void> memory = *Gpu(1).Allocate(1);
  ASSERT_OK_AND_ASSIGN(
      const auto end, late->Launch(nullptr, nullptr, [&](Collectives& on) {
        return on.Broadcast({static_cast<std::byte*>(memory.get()), 1}, 0);
      }));
  EXPECT_THAT(late->Await(*end), FailsWith(kUnavailable, "remote error"));
}

}  // namespace
}  // namespace weft::testing
