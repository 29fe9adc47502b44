#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "weft/process_group/ccl/comm_registry.h"
#include "weft/process_group/ccl/vendor.h"
#include "weft/testing/conformance/vendor_suite.h"
#include "weft/testing/harness/threads.h"

namespace weft::testing {
namespace {

using ccl::CommRegistry;
using ::testing::Each;
using enum absl::StatusCode;

constexpr absl::Duration kDeviceTimeout = absl::Minutes(5);

// Two buffers on the device, a pinned one and a pageable one, beside a model.
TEST_P(Devices, SeededCopiesKeepTheirStreamsOrderAtAnyAlignment) {
  Run([](Job& job) {
    constexpr size_t kSize = 5 << 20;
    Device& device = job.device();
    const std::array memory = {*device.Allocate(kSize), *device.Allocate(kSize),
                               *device.AllocatePinned(kSize),
                               *Device::Host().Allocate(kSize)};
    const auto at = [&](size_t buffer, size_t offset) {
      return static_cast<char*>(memory[buffer].get()) + offset;
    };
    std::mt19937_64 random(2027);
    std::array<std::vector<char>, 4> model;
    for (size_t i = 0; i < model.size(); ++i) {
      std::vector<uint64_t> words(kSize / 8);
      for (uint64_t& word : words) word = random();
      model[i].resize(kSize);
      std::memcpy(model[i].data(), words.data(), kSize);
      ASSERT_OK(device.Copy(model[i].data(), at(i, 0), kSize));
    }

    ASSERT_OK_AND_ASSIGN(const auto stream, device.NewStream());
    for (int turn = 0; turn < 400; ++turn) {
      const bool large = turn % 50 < 3;
      const size_t from = random() % (large ? 2 : 4);
      const size_t to = large ? 1 - from : (from + 1 + random() % 3) % 4;
      const size_t start = random() % 3 * (random() % 100);
      const size_t end = turn % 2 == 0 ? start + 64 : random() % 200;
      const size_t bytes = large ? kSize - 300 : random() % 500;
      std::memcpy(&model[to][end], &model[from][start], bytes);
      if (turn % 10 != 1) {
        ASSERT_OK(stream->Copy(at(from, start), at(to, end), bytes));
        continue;
      }
      ASSERT_OK(stream->Synchronize(kDeviceTimeout));
      ASSERT_OK(device.Copy(at(from, start), at(to, end), bytes));
    }

    for (size_t i = 0; i < model.size(); ++i) {
      std::vector<char> found(kSize);
      ASSERT_OK(stream->Copy(at(i, 0), found.data(), kSize));
      ASSERT_OK(stream->Synchronize(kDeviceTimeout));
      EXPECT_TRUE(found == model[i]) << "buffer " << i;
    }
  });
}

TEST_P(Devices, AnEventOrdersOneStreamAfterAnotherFromAnyThread) {
  Run([](Job& job) {
    Device& device = job.device();
    const auto on_device = *device.Allocate(sizeof(int));
    const auto pinned = *device.AllocatePinned(2 * sizeof(int));
    int* const values = static_cast<int*>(pinned.get());
    ASSERT_OK_AND_ASSIGN(const auto first, device.NewStream());
    for (int turn = 1; turn < 10; ++turn) {
      values[0] = turn;
      Spawn([&] {
        ASSERT_OK(first->Copy(&values[0], on_device.get(), sizeof(int)));
        ASSERT_OK_AND_ASSIGN(const auto written, first->Record());
        ASSERT_OK(device.default_stream().WaitFor(*written));
      }).join();
      ASSERT_OK(device.default_stream().Copy(on_device.get(), &values[1],
                                             sizeof(int)));
      ASSERT_OK(device.default_stream().Synchronize(kDeviceTimeout));
      EXPECT_EQ(values[1], turn);
    }
  });
}

TEST_P(Devices, AreToldApartAndSayWhatTheyLack) {
  Run([](Job& job) {
    const auto vendor = GetParam().vendor(0);
    const int count = vendor->CountDevices().value();
    std::set<std::string_view> hardware_ids;
    for (int index = 0; index < count; ++index) {
      ASSERT_OK_AND_ASSIGN(const Device* device, vendor->GetDevice(index));
      EXPECT_EQ(device->name(), absl::StrCat(vendor->name(), ":", index));
      EXPECT_TRUE(hardware_ids.insert(device->hardware_id()).second);
    }
    EXPECT_THAT(vendor->GetDevice(count),
                FailsWith(kOutOfRange, absl::StrCat("sees ", count)));
    EXPECT_THAT(job.device().Allocate(size_t{1} << 40),
                FailsWith(kResourceExhausted, job.device().name()));
    EXPECT_EQ(job.device().Allocate(0).value(), nullptr);
  });
}

TEST_P(Devices, AReductionThatTheLibraryLacksIsNamed) {
  Run([](Job& job) {
    ccl::Library& library = job.world().communicator()->library();
    const std::string title = absl::AsciiStrToUpper(library.name());
    int lacking = 0;
    for (const DType dtype : kAllDTypes) {
      for (const ReduceOp op : kAllReduceOps) {
        if (library.CanReduce(dtype, op)) continue;
        ++lacking;
        EXPECT_THAT(library.AllReduce({}, nullptr, nullptr, 1, dtype, op),
                    FailsWith(kUnimplemented,
                              absl::StrCat("educe: ", title, " has no ",
                                           Name(op), " of ", Name(dtype))));
      }
    }
    EXPECT_GT(lacking, 0);
    EXPECT_TRUE(library.CanReduce(DType::kFloat32, ReduceOp::kSum));
  });
}

// Each rank of a ring adds 2^rank, on the stream that wrote it.
std::vector<int32_t> Sums(const std::vector<CommRegistry::Comm>& comms) {
  std::vector<int32_t> sums(comms.size(), -1);
  OnThreads(static_cast<int>(comms.size()), [&](int i) {
    ccl::Communicator& comm = *comms[i];
    Stream& compute = comm.device().default_stream();
    Values<int32_t> value({1 << comm.rank()}, compute);
    const MutableBytes data(static_cast<std::byte*>(value.tensor().data()), 4);
    ASSERT_OK_AND_ASSIGN(
        const auto end, comm.Launch(&compute, nullptr, [&](Collectives& on) {
          return on.ReduceTo(Collectives::kEveryRank, data, data,
                             {ReduceOp::kSum, DType::kInt32, DType::kInt32});
        }));
    sums[i] = value.Read()[0];
    EXPECT_OK(comm.Await(*end, kDeviceTimeout));
  });
  return sums;
}

struct Member {
  Member(Job& of, const Layout& layout)
      : job(of), rank(of.world().rank()), vendor(layout.vendor(rank)) {}

  // Rank 0's, by way of the store.
  std::string SharedId(const std::string& key) {
    if (rank == 0) {
      EXPECT_OK(store->Set(key, registry.NewId(job.device()).value()));
    }
    return store->Get(key, kDeviceTimeout).value();
  }

  Job& job;
  const int rank;
  const std::shared_ptr<ccl::Vendor> vendor;
  const std::shared_ptr<ccl::Library> library = vendor->LoadLibrary().value();
  const std::shared_ptr<Store> store{&job.store(), [](Store*) {}};
  CommRegistry registry{library, kDeviceTimeout};
};

TEST_P(Rings, ComeFromAnIdAStoreAHierarchyAHandleOrAGroup) {
  Run([](Job& job) {
    Member me(job, GetParam());
    Device& device = job.device();
    CommRegistry& registry = me.registry;
    ASSERT_OK(registry.Create(0, me.SharedId("id"), me.rank, 2, device));
    ASSERT_OK(registry.Create(1, me.store, me.rank, 2, device));
    ASSERT_OK(registry.CreateHierarchy(9, 2, me.store, me.rank, 2, 1, device));

    const std::string id = me.SharedId("handle");
    absl::StatusOr<void*> handle;
    ASSERT_OK(device.RunAsCurrent([&] {
      return (handle = me.library->Connect(id, {me.rank, 2})).status();
    }));
    ASSERT_OK(registry.Adopt(3, *handle, device, ccl::Ownership::kTake));
    EXPECT_EQ(registry.RingOf(*handle).value(), 3);
    ASSERT_OK(registry.AddGroup(4, job.Split(job.world(), "ring", 0).value()));

    for (int ring = 0; ring < 5; ++ring) {
      ASSERT_OK_AND_ASSIGN(const auto comm, registry.Get(ring));
      EXPECT_EQ(comm->rank(), me.rank);
      EXPECT_THAT(Sums({comm}), Each(3)) << "ring " << ring;
    }
    EXPECT_THAT(Sums({registry.Get(9).value()}), Each(1));
    EXPECT_THAT(
        registry.Create(5, id + "?", me.rank, 2, device),
        FailsWith(kInvalidArgument, absl::StrCat("not ", id.size() + 1)));
  });
}

TEST_P(Rings, TakeSeveralDevicesOfAProcess) {
  Run([](Job& job) {
    Member me(job, GetParam());
    if (me.vendor->CountDevices().value() < 4)
      GTEST_SKIP() << "too few devices";
    const std::vector devices = {me.vendor->GetDevice(me.rank + 2).value(),
                                 &job.device()};
    ASSERT_OK_AND_ASSIGN(const auto local, me.registry.CreateLocal(0, devices));
    EXPECT_EQ(&local[1]->device(), &job.device());
    EXPECT_THAT(Sums(local), Each(3));
    ASSERT_OK_AND_ASSIGN(
        const auto by_id,
        me.registry.CreateAcross(1, me.SharedId("id"), me.rank, 2, devices));
    EXPECT_EQ(by_id[1]->rank(), 2 * me.rank + 1);
    EXPECT_THAT(Sums(by_id), Each(15));
    ASSERT_OK_AND_ASSIGN(
        const auto by_store,
        me.registry.CreateAcross(2, me.store, me.rank, 2, devices));
    EXPECT_THAT(Sums(by_store), Each(15));
  });
}

}  // namespace
}  // namespace weft::testing
