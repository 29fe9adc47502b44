// Counts what real jobs ask of the store, and hear from it, while they start.

#include <barrier>
#include <cstdint>
#include <iostream>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "weft/base/testing.h"
#include "weft/job/job.h"
#include "weft/net/server.h"
#include "weft/store/protocol.h"
#include "weft/store/service.h"
#include "weft/testing/harness/threads.h"

namespace weft {
namespace {

struct Counts {
  int round_trips = 0;
  int reports = 0;  // Of watches. Nobody asks for each, or acknowledges it.
  int64_t bytes_heard = 0;
};

// The store's own service, with counts.
class CountingStore final : public net::Service, private net::Peers {
 public:
  Counts Total() {
    const std::lock_guard lock(mutex_);
    return counts_;
  }

 private:
  bool OnMessage(net::PeerId peer, std::string_view message,
                 net::Peers& peers) override {
    peers_ = &peers;
    return service_->OnMessage(peer, message, *this);
  }

  void OnClose(net::PeerId peer, net::Peers& peers) override {
    service_->OnClose(peer, peers);
  }

  void Send(net::PeerId peer, std::string_view message) override {
    using store_internal::Kind;
    const auto kind = static_cast<Kind>(message[0]);
    const std::lock_guard lock(mutex_);
    ++(kind == Kind::kResult || kind == Kind::kError ? counts_.round_trips
                                                     : counts_.reports);
    counts_.bytes_heard += std::ssize(message);
    peers_->Send(peer, message);
  }

  const std::unique_ptr<net::Service> service_ = store_internal::NewService({});
  net::Peers* peers_ = nullptr;
  std::mutex mutex_;
  Counts counts_;
};

// Up to the moment at which the last rank has its Job.
Counts CountStart(int size, int ranks_on_a_host, int ranks_in_a_cluster) {
  const auto store = std::make_shared<CountingStore>();
  const auto server = net::Server::Start({.endpoint = {"127.0.0.1", 0}},
                                         {{store_internal::kProtocol, store}})
                          .value();
  Counts counts;
  std::barrier started(size, [&]() noexcept { counts = store->Total(); });
  testing::OnThreads(size, [&](int rank) {
    JobOptions options;
    options.rank = rank;
    options.world_size = size;
    options.store = server->endpoint();
    options.store_is_external = true;
    options.host = absl::StrCat(rank / ranks_on_a_host);
    options.cluster = absl::StrCat(rank / ranks_in_a_cluster);
    options.device.kind = "host";
    const auto job = Job::Create(options);
    EXPECT_OK(job);
    started.arrive_and_wait();
  });
  return counts;
}

// A rank asks for and hears the same number of things in a job of any size, but
// for the few ranks that gather for the others.
void ExpectLinear(const std::vector<int>& sizes, int ranks_on_a_host,
                  int ranks_in_a_cluster, int bytes_for_each_rank) {
  for (const int size : sizes) {
    const Counts counts = CountStart(size, ranks_on_a_host, ranks_in_a_cluster);
    std::cout << size << " ranks, each: " << counts.round_trips / size
              << " round trips, " << counts.reports / size << " reports, "
              << counts.bytes_heard / size << " bytes heard\n";
    EXPECT_GE(counts.round_trips, size);
    EXPECT_LE(counts.round_trips, 24 * size);
    EXPECT_LE(counts.reports, 20 * size);
    // Every rank learns who the others are.
    EXPECT_LE(counts.bytes_heard / size, 2500 + bytes_for_each_rank * size);
  }
}

TEST(TheStoresWorkAtTheStart, OnOneHost) {
  ExpectLinear({4, 16, 64, 256}, 256, 256, 100);
}
TEST(TheStoresWorkAtTheStart, OneRankOnEachHost) {
  ExpectLinear({4, 16, 64, 256}, 1, 256, 64);
}
TEST(TheStoresWorkAtTheStart, ClustersOfTwoHostsOfEight) {
  ExpectLinear({32, 64, 256}, 8, 16, 16);
}

}  // namespace
}  // namespace weft
