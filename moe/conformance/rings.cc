// The count-based exchange on rings that have a communicator and no group.

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/moe/conformance/suite.h"
#include "weft/moe/global_exchange.h"
#include "weft/process_group/ccl/comm_registry.h"
#include "weft/process_group/ccl/vendor.h"

namespace weft::testing {
namespace {

using ccl::CommRegistry;
using enum absl::StatusCode;

constexpr absl::Duration kLong = absl::Minutes(5);

// Two ranks with two experts each. A row is the one number 100 * source + 10 *
// expert + its place, and the counts are uneven, with a zero.
struct Rows {
  Integers local;
  Integers global;
  Floats sent;
  Floats arrived;
};
Rows RowsOf(int rank) {
  return rank == 0 ? Rows{{1, 2, 0, 3},
                          {1, 2, 2, 1},
                          {0, 10, 11, 30, 31, 32},
                          {0, 100, 101, 10, 11, 110}}
                   : Rows{{2, 1, 1, 1},
                          {0, 3, 1, 1},
                          {100, 101, 110, 120, 130},
                          {120, 30, 31, 32, 130}};
}

void ExpectRoundTrip(const moe::GroupRef& ring, int rank, Stream& stream) {
  const Rows rows = RowsOf(rank);
  Fixture fixture(stream);
  const CallOptions options = {.stream = &stream};
  const Tensor local = fixture.Counts(rows.local);
  ASSERT_OK_AND_ASSIGN(const Tensor global,
                       moe::GlobalCount(ring, local, options));
  EXPECT_EQ(fixture.Get(global),
            Floats(rows.global.begin(), rows.global.end()));
  const Tensor in =
      fixture.Put(DType::kFloat32, rows.sent, {std::ssize(rows.sent), 1});
  Tensor arrived;
  ASSERT_OK(
      moe::GlobalScatter(ring, in, local, global, &arrived, options).Wait());
  EXPECT_EQ(fixture.Get(arrived), rows.arrived);
  Tensor back;
  ASSERT_OK(moe::GlobalGather(ring, arrived, local, global, &back,
                              {.async = true, .stream = &stream})
                .OrderBefore(stream));
  EXPECT_EQ(fixture.Get(back), rows.sent);
}

struct Rings {
  Rings(Seat& of, const Layout& layout, absl::Duration timeout = kLong)
      : seat(of), vendor(layout.vendor(of.rank)), registry(library, timeout) {}

  // Rank 0's, by way of the store.
  std::string SharedId(const std::string& key) {
    if (seat.rank == 0) {
      EXPECT_OK(store->Set(key, registry.NewId(seat.job.device()).value()));
    }
    return store->Get(key, kLong).value();
  }

  Seat& seat;
  const std::shared_ptr<ccl::Vendor> vendor;
  const std::shared_ptr<ccl::Library> library = vendor->LoadLibrary().value();
  const std::shared_ptr<Store> store{&seat.job.store(), [](Store*) {}};
  CommRegistry registry;
};

TEST_P(MoeRings, WorkHoweverTheyWereMade) {
  Run([](Seat& seat) {
    Rings made(seat, GetParam());
    CommRegistry& registry = made.registry;
    Device& device = seat.job.device();
    const int rank = seat.rank;
    ASSERT_OK(registry.Create(0, made.SharedId("id"), rank, 2, device));
    ASSERT_OK(registry.Create(1, made.store, rank, 2, device));
    ASSERT_OK(registry.CreateHierarchy(9, 2, made.store, rank, 2, 1, device));
    ASSERT_OK(registry.CreateAcross(3, made.store, rank, 2, {&device}));
    const std::string id = made.SharedId("handle");
    absl::StatusOr<void*> handle;
    ASSERT_OK(device.RunAsCurrent([&] {
      return (handle = made.library->Connect(id, {rank, 2})).status();
    }));
    ASSERT_OK(registry.Adopt(4, *handle, device, ccl::Ownership::kTake));
    ASSERT_OK(registry.AddGroup(5, seat.world));
    for (int ring = 0; ring <= 5; ++ring) {
      SCOPED_TRACE(absl::StrCat("ring ", ring));
      ExpectRoundTrip({registry, ring}, rank, *seat.run.stream);
    }
    ExpectRoundTrip({registry, 0}, rank, Device::Host().default_stream());

    // Letting go of a ring harms neither its communicator nor the world.
    ASSERT_OK_AND_ASSIGN(const auto kept, registry.Get(0));
    registry.ReleaseAll();
    EXPECT_NE(kept->native_handle(), nullptr);
    ExpectRoundTrip(seat.world, rank, *seat.run.stream);
  });
}

TEST_P(MoeLocalRings, OfSeveralDevicesTakeTheOneOfTheCall) {
  Run([](Seat& seat) {
    Rings made(seat, GetParam());
    if (seat.rank > 0) return;
    const std::vector devices = {made.vendor->GetDevice(1).value(),
                                 made.vendor->GetDevice(0).value()};
    ASSERT_OK(made.registry.CreateLocal(0, devices));
    const auto round_trip = [&](int rank) {
      ExpectRoundTrip({made.registry, 0}, rank,
                      devices[rank]->default_stream());
    };
    const std::jthread first(round_trip, 0);
    const std::jthread second(round_trip, 1);
    Integers counts = {0, 0};
    EXPECT_THAT(moe::GlobalCount({made.registry, 0},
                                 Tensor::Borrow(absl::MakeSpan(counts))),
                FailsWith(kInvalidArgument, "several devices, so name one"));
  });
}

TEST_P(MoeRings, CountsThatDisagreeAreNamed) {
  Run([](Seat& seat) {
    Rings made(seat, GetParam());
    ASSERT_OK(
        made.registry.Create(0, made.store, seat.rank, 2, seat.job.device()));
    Rows rows = RowsOf(seat.rank);
    if (seat.rank == 1) rows.global = {1, 2, 1, 1};  // The total is right.
    Fixture& fixture = seat.fixture;
    Tensor out;
    EXPECT_THAT(
        moe::GlobalScatter(
            {made.registry, 0},
            fixture.Put(DType::kFloat32, rows.sent, {std::ssize(rows.sent), 1}),
            fixture.Counts(rows.local), fixture.Counts(rows.global), &out,
            {.stream = seat.run.stream})
            .Wait(),
        FailsWith(kInvalidArgument, "expert 0"));
    EXPECT_OK(seat.world.Barrier().Wait());
  });
}

TEST_P(MoeRings, ARefusedCallIsNotDoneWhileItUsesTheCommunicator) {
  Run([](Seat& seat) {
    Rings made(seat, GetParam());
    ASSERT_OK(
        made.registry.Create(0, made.store, seat.rank, 2, seat.job.device()));
    const Tensor three = seat.fixture.Counts({1, 1, 1});
    Tensor out;
    if (seat.rank == 1) {
      ASSERT_OK(made.store->Get("refused", kLong));
    }
    const Work work = moe::GlobalScatter({made.registry, 0}, three, three,
                                         three, &out, {.async = true});
    if (seat.rank == 0) {
      EXPECT_FALSE(work.IsDone());
      ASSERT_OK(made.store->Set("refused", ""));
    }
    EXPECT_THAT(work.Wait(), FailsWith(kInvalidArgument, "each of 2 ranks"));
    EXPECT_OK(seat.world.Barrier().Wait());
  });
}

TEST_P(MoeRings, AnAbsentRankEndsTheCallAtItsDeadline) {
  Run([](Seat& seat) {
    Rings made(seat, GetParam());
    ASSERT_OK(
        made.registry.Create(0, made.store, seat.rank, 2, seat.job.device()));
    ExpectRoundTrip({made.registry, 0}, seat.rank, *seat.run.stream);
    Integers counts = {1, 1};
    if (seat.rank == 0) {
      EXPECT_THAT(
          moe::GlobalCount({made.registry, 0},
                           Tensor::Borrow(absl::MakeSpan(counts)),
                           {.timeout = absl::Milliseconds(200)}),
          FailsWith(kDeadlineExceeded, "\"ring 0\": no answer in 200ms"));
    }
    EXPECT_OK(seat.world.Barrier().Wait());
  });
}

}  // namespace
}  // namespace weft::testing
