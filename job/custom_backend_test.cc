// A program gives its job a backend of its own, through public headers alone.

#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "weft/base/testing.h"
#include "weft/job/job.h"
#include "weft/process_group/backend_factory.h"
#include "weft/testing/conformance/trial.h"
#include "weft/testing/fakes/network.h"
#include "weft/testing/harness/launch.h"

namespace weft::testing {
namespace {

// Cluster a is on `network`.
void RunOn(FakeNetwork& network, const Layout& layout,
           const std::function<void(Job&)>& body) {
  AsThreads(layout, [&](JobOptions options) {
    if (layout.clusters[options.rank] == 'a') {
      options.connect = [&](const Rendezvous& cluster) {
        return BackendsOn(network.Connect(cluster.rank()));
      };
    }
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(std::move(options)));
    body(*job);
  });
}

TEST(CustomBackend, ATransportCarriesEveryCallOfEveryGroup) {
  FakeNetwork network(3, {.longest_frame = 5000});
  const Layout layout = {
      .clusters = "baaba", .backends = {BackendKind::kCustom}, .relay = true};
  RunOn(network, layout, [&](Job& job) {
    ProcessGroup& world = job.world();
    const bool is_custom = layout.clusters[world.rank()] == 'a';
    EXPECT_EQ(world.backend_name(),
              is_custom ? "heter(fake, relay)" : "heter(shm, relay)");
    std::mt19937_64 random(7);
    for (int i = 0; i < 60; ++i) {
      Trial(world, layout, Case::Random(random, world.size(), 20000)).Verify();
    }
    ASSERT_OK_AND_ASSIGN(const auto pair, job.NewGroup("pair", {4, 1}));
    if (pair == nullptr) return;
    EXPECT_EQ(pair->backend_name(), "fake");
    int mine = world.rank();
    int theirs = -1;
    const int peer = 1 - pair->rank();
    EXPECT_OK(
        pair->SendRecv({{Tensor::Borrow(absl::MakeSpan(&mine, 1)), peer}},
                       {{Tensor::Borrow(absl::MakeSpan(&theirs, 1)), peer}})
            .Wait());
    EXPECT_EQ(theirs, 5 - mine);
  });
}

TEST(CustomBackend, TheRanksOfAClusterMustAllHaveIt) {
  AsThreads({.clusters = "aa"}, [&](JobOptions options) {
    if (options.rank == 1) {
      options.connect = [](const Rendezvous&) { return BackendFactory(); };
    }
    EXPECT_THAT(
        Job::Create(std::move(options)),
        FailsWith(absl::StatusCode::kInvalidArgument, "is custom on rank 1"));
  });
}

// Counts its collectives, which is all that it overrides.
class Counting final : public Backend {
 public:
  using Backend::Backend;
  absl::Status ExchangeHeaders(const CallHeader& mine,
                               absl::Span<CallHeader> all) override {
    ++calls;
    return Backend::ExchangeHeaders(mine, all);
  }
  int calls = 0;
};

TEST(CustomBackend, SeesOneCallForEachDTypeOfAListInAnyOrder) {
  FakeNetwork network(2);
  AsThreads({.clusters = "aa"}, [&](JobOptions options) {
    Counting* backend = nullptr;
    options.connect = [&](const Rendezvous& cluster) -> BackendFactory {
      return [&, transport = network.Connect(cluster.rank())](
                 const Rendezvous& group, const std::vector<int>& peers) {
        auto made = std::make_unique<Counting>(transport, group.rank(), peers);
        backend = made.get();
        return made;
      };
    };
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(std::move(options)));
    std::vector<int32_t> integers(5000);
    std::vector<double> doubles(5000);
    std::vector<Tensor> list;
    for (int i = 0; i < 5000; ++i) {
      doubles[i] = integers[i] = i + job->world().rank();
      list.push_back(Tensor::Borrow(absl::MakeSpan(&integers[i], 1)));
      list.push_back(Tensor::Borrow(absl::MakeSpan(&doubles[i], 1)));
    }
    EXPECT_OK(job->world().AllReduceList(list, list, ReduceOp::kSum).Wait());
    EXPECT_EQ(backend->calls, 2);
    for (int i = 0; i < 5000; ++i) {
      ASSERT_EQ(integers[i], 2 * i + 1);
      ASSERT_EQ(doubles[i], 2 * i + 1);
    }
  });
}

}  // namespace
}  // namespace weft::testing
