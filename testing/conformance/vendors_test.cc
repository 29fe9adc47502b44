// Holds RCCL, HCCL, BKCL and CNCL to the suite, each with its real adapter and
// Device on a fake for its SDK. A process has one runtime, so every rank is
// a process, and this one starts none.

#include "weft/job/vendors.h"

#include <acl/acl.h>
#include <hccl/hccl.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "weft/moe/conformance/suite.h"
#include "weft/moe/dispatcher.h"
#include "weft/process_group/ccl/comm_registry.h"
#include "weft/process_group/ccl/hccl/hccl.h"
#include "weft/process_group/ccl/nccl/nccl.h"
#include "weft/process_group/ccl/runtime_vendor.h"
#include "weft/tensor/acl/device.h"
#include "weft/tensor/cnrt/device.h"
#include "weft/tensor/hip/device.h"
#include "weft/tensor/xpu/device.h"
#include "weft/testing/conformance/suite.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/conformance/vendor_suite.h"
#include "weft/testing/fakes/nccl.h"
#include "weft/testing/fakes/runtime.h"
#include "weft/testing/fakes/vendor.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ccl::CommRegistry;
using ::testing::ContainsRegex;
using enum absl::StatusCode;
using enum BackendKind;

// The fake for NCCL and RCCL is in the program itself, not in a file.
std::shared_ptr<ccl::Vendor> FakeVendor(BackendKind backend) {
  if (backend == kAuto) return nullptr;
  if (backend == kNccl)
    return std::make_shared<fake::Nvidia>(std::vector{0, 1, 2, 3});
  if (backend != kRccl) return VendorOf(backend)->Link().value();
  return std::make_shared<ccl::RuntimeVendor>(
      hip::Devices(), [] { return nccl::LoadRccl(""); });
}

// A cluster with kAuto has only CPUs.
Layout On(std::string name, const std::string& clusters,
          const std::vector<BackendKind>& backends) {
  return {.name = std::move(name),
          .launch = AsProcesses,
          .clusters = clusters,
          .backends = backends,
          .vendor = [=](int rank) {
            return FakeVendor(backends[clusters[rank] - 'a']);
          }};
}

Layout On(BackendKind backend, const std::string& clusters) {
  return On(std::string(Name(backend)), clusters, {backend});
}

Layout Mixed() {
  return On("NvidiaAscendAndCpus", "abacb", {kNccl, kHccl, kAuto});
}

#define WEFT_EACH_VENDOR(clusters)                               \
  On(kRccl, clusters), On(kHccl, clusters), On(kBkcl, clusters), \
      On(kCncl, clusters)

WEFT_CONFORMANCE_SUITE(Devices, WEFT_EACH_VENDOR("a"));
WEFT_CONFORMANCE_SUITE(Rings, WEFT_EACH_VENDOR("aa"));
WEFT_CONFORMANCE_SUITE(Results, WEFT_EACH_VENDOR("aaa"), Mixed());
WEFT_CONFORMANCE_SUITE(Errors, WEFT_EACH_VENDOR("aaa"), Mixed());
WEFT_CONFORMANCE_SUITE(Deaths, WEFT_EACH_VENDOR("aaa"), Mixed());
WEFT_CONFORMANCE_SUITE(Moe, WEFT_EACH_VENDOR("aaa"), Mixed());
WEFT_CONFORMANCE_SUITE(MoeErrors, Mixed());
WEFT_CONFORMANCE_SUITE(MoeRings, WEFT_EACH_VENDOR("aa"));
WEFT_CONFORMANCE_SUITE(MoeLocalRings, WEFT_EACH_VENDOR("aa"));

TEST(Mixed, EachClusterUsesItsOwnLibrary) {
  RunJob(Mixed(), [](Job& job) {
    constexpr const char* kInner[] = {"heter(nccl", "heter(hccl", "heter(nccl",
                                      "heter(solo", "heter(hccl"};
    EXPECT_THAT(job.world().backend_name(),
                ::testing::StartsWith(kInner[job.world().rank()]));
  });
}

TEST(Mixed, TwoVendorsInOneClusterStage) {
  Layout layout = {.launch = AsProcesses, .clusters = "aa"};
  layout.vendor = [](int rank) {
    return FakeVendor(rank == 0 ? kNccl : kCncl);
  };
  RunJob(layout, [&](Job& job) {
    EXPECT_EQ(job.world().backend_name(), "shm");
    Trial(job.world(), layout, {.count = 70000}).Verify();
  });
}

TEST(Mixed, MoeNamesAKilledRankOfEachKind) {
  for (const int victim : {2, 3, 4}) {
    RunJob(Mixed(), [victim](Job& job) {
      Fixture fixture(job.device().default_stream());
      const Tensor tokens = fixture.Poisoned(DType::kFloat32, {5, 30000});
      const Tensor ids = fixture.Put(DType::kInt32, {0, 1, 2, 3, 4}, {5});
      const Tensor weights = fixture.Put(DType::kFloat32, Floats(5, 1), {5});
      moe::Dispatcher dispatcher(job.world());
      const auto step = [&]() -> absl::Status {
        WEFT_ASSIGN_OR_RETURN(const moe::Dispatched in,
                              dispatcher.Dispatch(tokens, ids, {5}));
        WEFT_RETURN_IF_ERROR(
            dispatcher.Combine(in.rows, weights, in.plan).status());
        return dispatcher.Wait();
      };
      absl::Status status = step();
      ASSERT_OK(status);
      Meet(job, "warm");
      const auto killer = After(absl::Milliseconds(30), [&] {
        if (job.world().rank() == victim) Die();
      });
      while (status.ok()) status = step();
      EXPECT_EQ(status.code(), kUnavailable);
      EXPECT_THAT(
          status.ToString(),
          ContainsRegex(absl::StrCat("rank ", victim, R"( \(.*\) has died)")));
    });
  }
}

TEST(Vendors, AreFoundByBackendOrByDevice) {
  for (const KnownVendor& known : KnownVendors().subspan(2)) {
    const std::string kind(known.device);
    const std::string backend(Name(known.backend));
    for (const auto& [variable, value] :
         {std::pair("WEFT_BACKEND", backend), {"WEFT_DEVICE", kind}}) {
      InAProcess([&, variable = variable, value = value] {
        setenv(variable, value.c_str(), /*overwrite=*/1);
        ASSERT_OK_AND_ASSIGN(const auto job, Job::FromEnvironment());
        EXPECT_EQ(job->device().name(), kind + ":0");
        EXPECT_EQ(job->world().backend_name(),
                  backend + ", with solo for host memory");
      });
    }
  }
  InAProcess([] {
    setenv("WEFT_RCCL_LIBRARY", "/no/such/librccl.so", /*overwrite=*/1);
    EXPECT_THAT(
        Job::Create({.backend = kRccl}),
        FailsWith(kFailedPrecondition, "is rccl, but cannot load RCCL"));
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create({.device = {"hip", 2}}));
    EXPECT_EQ(job->device().name(), "hip:2");
    EXPECT_EQ(job->world().backend_name(), "solo");
  });
}

TEST(Vendors, WithoutACardAJobStartsAndSaysWhyOnlyIfAsked) {
  InAProcess([] {
    setenv("CUDA_VISIBLE_DEVICES", "-1", /*overwrite=*/1);
    fake::HideGpus();
    EXPECT_EQ(&Job::Create({}).value()->device(), &Device::Host());
    for (const KnownVendor& known : KnownVendors().subspan(1)) {
      EXPECT_THAT(Job::Create({.backend = known.backend}),
                  FailsWith(kNotFound, absl::StrCat("sees no ", known.device)));
    }
  });
}

TEST(Vendors, TakeAFrameworksMemoryAndLeaveItsDeviceCurrent) {
  for (const KnownVendor& known : KnownVendors().subspan(1)) {
    InAProcess([&] {
      Device& device = *known.Link().value()->GetDevice(2).value();
      void* theirs = nullptr;
      ASSERT_EQ(fake::Select(2), fake::Result::kSuccess);
      ASSERT_EQ(fake::Allocate(fake::Memory::kDevice, &theirs, 4),
                fake::Result::kSuccess);
      ASSERT_EQ(fake::Select(1), fake::Result::kSuccess);
      std::string text = "weft....";
      ASSERT_OK(device.Copy(text.data(), theirs, 4));
      ASSERT_OK(device.Copy(theirs, &text[4], 4));
      EXPECT_EQ(text, "weftweft");
      EXPECT_EQ(fake::Current(), 1);
    });
  }
}

TEST(Vendors, WrapOnlyTheirOwnDevicesStreams) {
  InAProcess([] {
    Device& npu = *acl::Devices().Get(0).value();
    ASSERT_OK_AND_ASSIGN(const auto owned, npu.NewStream());
    ASSERT_OK(acl::Devices().WrapStream(npu, owned->native_handle()));
    EXPECT_OK(owned->Synchronize(absl::Minutes(5)));  // It is still there.
    EXPECT_THAT(hip::Devices().WrapStream(npu, nullptr),
                FailsWith(kInvalidArgument, "a stream of hip on npu:0"));
  });
}

// Sets RANK_TABLE_FILE to a table of `size` ranks, in a file of this rank's.
std::string UseRankTable(int rank, int size) {
  std::string path =
      absl::StrCat(::testing::TempDir(), "table ", rank, ".json");
  std::ofstream file(path);
  file << R"({"test": )" << getppid() << R"(, "device": [)";
  for (int i = 0; i < size; ++i) {
    file << (i > 0 ? ", " : "") << R"({"rank_id": ")" << i << R"("})";
  }
  file << "]}";
  setenv("RANK_TABLE_FILE", path.c_str(), /*overwrite=*/1);
  return path;
}

TEST(Hccl, ARankTableMakesTheWorldsCommunicatorOrARing) {
  const Layout layout = On("", "aba", {kHccl, kAuto});
  AsProcesses(layout, [&](const JobOptions& options) {
    const std::string path = UseRankTable(options.rank, 2);
    ASSERT_OK_AND_ASSIGN(auto job, Job::Create(options));
    ASSERT_OK_AND_ASSIGN(auto twin, job->Split(job->world(), "twin", 0));
    for (ProcessGroup* const group : {&job->world(), twin.get()}) {
      Trial(*group, layout, {.count = 70000}).Verify();
      if (options.rank == 1) continue;
      EXPECT_EQ(FakeCameFromTable(group->communicator()->native_handle()),
                group != twin.get());
    }
    twin.reset();
    job.reset();
    if (options.rank == 1) return;

    CommRegistry registry(hccl::Load().value());
    ASSERT_OK_AND_ASSIGN(const auto comm,
                         registry.Create(0, hccl::RankTableId(path),
                                         options.rank / 2, 2, *rank_device));
    EXPECT_TRUE(FakeCameFromTable(comm->native_handle()));
  });
}

TEST(Hccl, ARankTableThatDoesNotFitIsNamed) {
  AsProcesses(On(kHccl, "aa"), [](const JobOptions& options) {
    if (options.rank == 1) UseRankTable(1, 2);
    EXPECT_THAT(
        Job::Create(options),
        FailsWith(kInvalidArgument,
                  "rank 1 has a rank table for hccl and rank 0 has none"));
  });
  AsProcesses(On(kHccl, "a"), [](const JobOptions& options) {
    CommRegistry registry(hccl::Load().value());
    EXPECT_THAT(registry.Create(0, hccl::RankTableId(UseRankTable(0, 1)), 0, 2,
                                *rank_device),
                FailsWith(kInvalidArgument, "rank 0 of 1, not 0 of 2"));
    setenv("RANK_TABLE_FILE", " /no/such.json\n", /*overwrite=*/1);
    EXPECT_THAT(Job::Create(options),
                FailsWith(kNotFound, "the rank table /no/such.json"));
  });
}

// Two ranks of one process, which launch a broadcast from the second.
struct Pair {
  absl::StatusOr<std::shared_ptr<Event>> Launch(int rank) {
    return comms[rank]->Launch(nullptr, nullptr, [&](Collectives& on) {
      return on.Broadcast({static_cast<std::byte*>(memory[rank].get()), 1}, 1);
    });
  }

  std::vector<Device*> devices = {acl::Devices().Get(0).value(),
                                  acl::Devices().Get(1).value()};
  std::vector<std::shared_ptr<void>> memory = {*devices[0]->Allocate(1),
                                               *devices[1]->Allocate(1)};
  std::vector<CommRegistry::Comm> comms =
      CommRegistry(hccl::Load().value()).CreateLocal(0, devices).value();
};

TEST(Hccl, HasNoAbortSoADeadlineStopsItsStream) {
  InAProcess([] {
    {
      Pair pair;
      ASSERT_OK_AND_ASSIGN(const auto end, pair.Launch(0));
      EXPECT_THAT(pair.comms[0]->Await(*end, absl::Milliseconds(50)),
                  FailsWith(kDeadlineExceeded, "hccl did not finish in 50ms"));
      EXPECT_FALSE(end->Reached().value());
      EXPECT_EQ(pair.comms[0]->native_handle(), nullptr);
      EXPECT_THAT(pair.Launch(0), FailsWith(kDeadlineExceeded, "in 50ms"));
    }
    EXPECT_EQ(fake::LiveCommunicators(), 0);
  });
}

TEST(Hccl, ALaunchThatIsStuckConnectingEndsWithItsCommunicator) {
  InAProcess([] {
    Pair pair;
    ccl::Communicator& comm = *pair.comms[0];
    const auto fabric = fake::Comm::Of(comm.native_handle()).fabric;
    const std::jthread aborter([&] {
      while (!fabric->connecting()) absl::SleepFor(absl::Milliseconds(1));
      comm.Abort(absl::UnavailableError("the peer has died"));
    });
    const Bytes byte(static_cast<std::byte*>(pair.memory[0].get()), 1);
    ASSERT_OK_AND_ASSIGN(const auto end,
                         comm.Launch(nullptr, nullptr, [&](Collectives& on) {
                           return on.Exchange({{1, byte}}, {});
                         }));
    EXPECT_THAT(comm.Await(*end), FailsWith(kUnavailable, "the peer has died"));
    while (fake::LiveCommunicators() > 1) absl::SleepFor(absl::Milliseconds(1));
  });
}

// As when ranks use two groups in different orders.
TEST(Hccl, ALaunchBehindAStuckOneEndsWithItsOwnCommunicator) {
  InAProcess([] {
    Pair first;
    Pair second;
    const auto fabric = fake::Comm::Of(first.comms[0]->native_handle()).fabric;
    const std::jthread stuck([&] {
      const Bytes byte(static_cast<std::byte*>(first.memory[0].get()), 1);
      EXPECT_OK(first.comms[0]->Launch(nullptr, nullptr, [&](Collectives& on) {
        return on.Exchange({{1, byte}}, {});
      }));
    });
    while (!fabric->connecting()) absl::SleepFor(absl::Milliseconds(1));

    std::jthread behind([&] {
      EXPECT_THAT(second.Launch(0), FailsWith(kDeadlineExceeded, "too late"));
    });
    absl::SleepFor(absl::Milliseconds(50));
    second.comms[0]->Abort(absl::DeadlineExceededError("too late"));
    behind.join();
    first.comms[0]->Abort(absl::DeadlineExceededError("too late"));
  });
}

TEST(Hip, RefusesACallDuringCapture) {
  RunJob(On(kRccl, "a"), [](Job& job) {
    const Tensor values = Zeros(4);
    ASSERT_OK_AND_ASSIGN(const auto stream, job.device().NewStream());
    fake::BeginCapture(stream->native_handle(), cuda::CaptureMode::kRelaxed);
    EXPECT_THAT(
        job.world().Broadcast(values, 0, {.stream = stream.get()}).Wait(),
        FailsWith(kFailedPrecondition, "stream capture"));
    EXPECT_EQ(fake::EndCapture(stream->native_handle()),
              fake::Result::kSuccess);
  });
}

TEST(Hccl, OnTheFirstGenerationAFailedCallWaitsForTheDevice) {
  InAProcess([] {
    SetFakeChip("Ascend910B");
    Pair pair;
    EXPECT_FALSE(
        pair.comms[0]->library().CanReduce(DType::kBFloat16, ReduceOp::kSum));
    ASSERT_OK_AND_ASSIGN(const auto end, pair.Launch(0));
    const std::jthread late([&] {
      while (pair.comms[0]->native_handle() != nullptr) {
        absl::SleepFor(absl::Milliseconds(50));
      }
      EXPECT_OK(pair.Launch(1));
    });
    EXPECT_THAT(pair.comms[0]->Await(*end, absl::Milliseconds(10)),
                FailsWith(kDeadlineExceeded, "hccl did not finish"));
    EXPECT_TRUE(end->Reached().value());
  });
}

TEST(Hccl, OnTheFirstGenerationItsOwnTimeoutEndsAWaitForAnAbsentPeer) {
  InAProcess([] {
    SetFakeChip("Ascend910B");
    Pair pair;
    ASSERT_OK_AND_ASSIGN(const auto end, pair.Launch(0));
    const std::jthread timeout([&] {
      while (pair.comms[0]->native_handle() != nullptr) {
        absl::SleepFor(absl::Milliseconds(50));
      }
      fake::FailStream(pair.comms[0]->stream().native_handle());
    });
    EXPECT_THAT(pair.comms[0]->Await(*end, absl::Milliseconds(10)),
                FailsWith(kDeadlineExceeded, "hccl did not finish"));
    EXPECT_FALSE(end->Reached().value());
  });
}

TEST(Hccl, AStoppedStreamsUnalignedCopyDoesNotHoldUpTheNextStream) {
  InAProcess([] {
    Device& npu = *acl::Devices().Get(0).value();
    const std::shared_ptr<void> memory = *npu.Allocate(8);
    auto* const at = static_cast<char*>(memory.get());
    ASSERT_OK(npu.Copy("weft....", at, 8));
    const auto text = [&] {
      std::string all(8, '?');
      EXPECT_OK(npu.Copy(at, all.data(), all.size()));
      return all;
    };
    void* stopped = nullptr;
    {
      Pair pair;
      ASSERT_OK(pair.Launch(0));
      ASSERT_OK(pair.comms[0]->stream().Copy(at, at + 4, 4));
      stopped = pair.comms[0]->stream().native_handle();
      pair.comms[0]->Abort(absl::AbortedError("by the test"));
    }
    EXPECT_EQ(text(), "weft....");

    const Pair again;
    Stream& stream = again.comms[0]->stream();
    ASSERT_EQ(stream.native_handle(), stopped);
    ASSERT_OK(stream.Copy(at, at + 4, 4));
    EXPECT_OK(stream.Synchronize(absl::Seconds(20)));
    EXPECT_EQ(text(), "weftweft");
    again.comms[0]->Abort(absl::AbortedError("in case it is stuck"));
  });
}

TEST(Hccl, AFailedCommunicatorsHandleIsNotTakenTwice) {
  InAProcess([] {
    Device& npu = *acl::Devices().Get(0).value();
    CommRegistry registry(hccl::Load().value());
    ASSERT_OK_AND_ASSIGN(const auto comms, registry.CreateLocal(3, {&npu}));
    void* const handle = comms[0]->native_handle();
    comms[0]->Abort(absl::AbortedError("by the test"));
    EXPECT_THAT(registry.Adopt(4, handle, npu, ccl::Ownership::kTake),
                FailsWith(kAlreadyExists, "ring 3"));
  });
}

TEST(Hccl, ReducesOnlyWhatItsChipIsKnownTo) {
  InAProcess([] {
    // Whether it has products, int64 and bfloat16.
    const auto has = [](const char* chip) {
      SetFakeChip(chip);
      const auto library = hccl::Load().value();
      EXPECT_TRUE(library->CanReduce(DType::kFloat32, ReduceOp::kSum));
      return std::tuple(library->CanReduce(DType::kFloat32, ReduceOp::kProduct),
                        library->CanReduce(DType::kInt64, ReduceOp::kSum),
                        library->CanReduce(DType::kBFloat16, ReduceOp::kSum));
    };
    EXPECT_EQ(has("Ascend910B"), std::tuple(true, true, false));
    EXPECT_EQ(has("Ascend910B2C"), std::tuple(true, true, true));
    EXPECT_EQ(has("Ascend910_9391"), std::tuple(true, true, true));
    EXPECT_EQ(has("Ascend950PR_9579"), std::tuple(false, false, true));
    EXPECT_EQ(has("Ascend310P3"), std::tuple(false, false, false));
    EXPECT_EQ(has(nullptr), std::tuple(false, false, false));
  });
}

TEST(Hccl, WhatAscend950LacksIsStaged) {
  Layout layout = On(kHccl, "aa");
  layout.vendor = [](int /*rank*/) {
    SetFakeChip("Ascend950PR_9579");
    return FakeVendor(kHccl);
  };
  RunJob(layout, [&](Job& job) {
    for (const auto& [dtype, op] : {std::pair(DType::kInt64, ReduceOp::kSum),
                                    {DType::kFloat32, ReduceOp::kProduct}}) {
      Trial(job.world(), layout, {.dtype = dtype, .op = op, .count = 70000})
          .Verify();
    }
  });
}

// A library with a limit on counts that a test can reach, and that holds ccl to
// it.
class Narrow final : public ccl::Library {
 public:
  static constexpr size_t kMost = 256;

  explicit Narrow(BackendKind backend)
      : real_(FakeVendor(backend)->LoadLibrary().value()) {}

  std::string_view name() const override { return real_->name(); }
  Traits traits() const override {
    Traits traits = real_->traits();
    traits.max_count = kMost;
    return traits;
  }
  absl::StatusOr<std::string> NewId() override { return real_->NewId(); }
  absl::StatusOr<void*> Connect(std::string_view id, Seat seat) override {
    return real_->Connect(id, seat);
  }
  absl::StatusOr<Seat> SeatOf(void* comm) override {
    return real_->SeatOf(comm);
  }
  absl::Status Poll(void* comm) override { return real_->Poll(comm); }
  absl::Status Destroy(void* comm) override { return real_->Destroy(comm); }
  absl::Status Abort(void* comm) override { return real_->Abort(comm); }
  absl::Status StopStream(void* stream) override {
    return real_->StopStream(stream);
  }
  bool CanReduce(DType dtype, ReduceOp op) const override {
    return real_->CanReduce(dtype, op);
  }

  absl::Status AllReduce(Queue queue, const void* in, void* out, size_t count,
                         DType dtype, ReduceOp op) override {
    return For(count).AllReduce(queue, in, out, count, dtype, op);
  }
  absl::Status Reduce(Queue queue, const void* in, void* out, size_t count,
                      DType dtype, ReduceOp op, int root) override {
    return For(count).Reduce(queue, in, out, count, dtype, op, root);
  }
  absl::Status ReduceScatter(Queue queue, const void* in, void* out,
                             size_t count, DType dtype, ReduceOp op) override {
    return For(count * SeatOf(queue.comm)->size)
        .ReduceScatter(queue, in, out, count, dtype, op);
  }
  absl::Status Broadcast(Queue queue, MutableBytes data, int root) override {
    return For(data.size()).Broadcast(queue, data, root);
  }
  absl::Status AllGather(Queue queue, Bytes in, void* out) override {
    return For(in.size() * SeatOf(queue.comm)->size).AllGather(queue, in, out);
  }
  absl::Status Exchange(Queue queue, absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override {
    for (const Outgoing& each : sends) EXPECT_LE(each.data.size(), kMost);
    for (const Incoming& each : receives) EXPECT_LE(each.data.size(), kMost);
    return real_->Exchange(queue, sends, receives);
  }

 private:
  Library& For(size_t count) {
    EXPECT_LE(count, kMost);
    return *real_;
  }

  const std::shared_ptr<Library> real_;
};

TEST(Limits, NoCountNeedsMoreThanASigned32Bits) {
  for (const BackendKind backend : {kHccl, kBkcl, kCncl}) {
    InAProcess([&] {
      EXPECT_EQ(FakeVendor(backend)->LoadLibrary().value()->traits().max_count,
                size_t{1} << 30)
          << Name(backend);
    });
  }
}

template <BackendKind kBackend>
void ExpectCallsAreCut(RuntimeDevices& (*devices)()) {
  SCOPED_TRACE(Name(kBackend));
  Layout layout = On(kBackend, "aaa");
  layout.vendor = [=](int /*rank*/) {
    return std::make_shared<ccl::RuntimeVendor>(
        devices(), []() -> absl::StatusOr<std::shared_ptr<ccl::Library>> {
          return std::make_shared<Narrow>(kBackend);
        });
  };
  RunJob(layout, [&](Job& job) {
    uint64_t seed = 0;
    for (const Collective collective : kDataCollectives) {
      for (const Form form : FormsOf(collective)) {
        for (const int64_t count : {21, 22, 85, 86, 256, 257, 1000}) {
          ++seed;
          Trial(job.world(), layout,
                {collective, form, DType::kFloat32, ReduceOp::kSum,
                 static_cast<int>(seed % 3), count, false, seed})
              .Verify();
        }
      }
    }
  });
}

TEST(Limits, CallsAreCutToTheCountThatALibraryTakes) {
  ExpectCallsAreCut<kHccl>(acl::Devices);
  ExpectCallsAreCut<kBkcl>(xpu::Devices);
  ExpectCallsAreCut<kCncl>(cnrt::Devices);
}

}  // namespace
}  // namespace weft::testing
