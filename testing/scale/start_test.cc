// Counts what real jobs ask of the store, and hear from it, while they start.

#include <algorithm>
#include <barrier>
#include <cstdint>
#include <iostream>
#include <map>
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

// The store's own service, with a count for each connection.
class CountingStore final : public net::Service, private net::Peers {
 public:
  // The highest of any rank.
  Counts Most() {
    const std::lock_guard lock(mutex_);
    Counts most;
    for (const auto& [peer, counts] : counts_) {
      most = {std::max(most.round_trips, counts.round_trips),
              std::max(most.reports, counts.reports),
              std::max(most.bytes_heard, counts.bytes_heard)};
    }
    return most;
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
    Counts& counts = counts_[peer];
    ++(kind == Kind::kResult || kind == Kind::kError ? counts.round_trips
                                                     : counts.reports);
    counts.bytes_heard += std::ssize(message);
    peers_->Send(peer, message);
  }

  const std::unique_ptr<net::Service> service_ = store_internal::NewService({});
  net::Peers* peers_ = nullptr;
  std::mutex mutex_;
  std::map<net::PeerId, Counts> counts_;
};

// Up to the moment at which the last rank has its Job.
Counts CountStart(int size, int ranks_on_a_host, int clusters) {
  const auto store = std::make_shared<CountingStore>();
  const auto server = net::Server::Start({.endpoint = {"127.0.0.1", 0}},
                                         {{store_internal::kProtocol, store}})
                          .value();
  Counts counts;
  std::barrier started(size, [&]() noexcept { counts = store->Most(); });
  testing::OnThreads(size, [&](int rank) {
    JobOptions options;
    options.rank = rank;
    options.world_size = size;
    options.store = server->endpoint();
    options.store_is_external = true;
    options.host = absl::StrCat(rank / ranks_on_a_host);
    options.cluster = absl::StrCat(rank * clusters / size);
    options.device.kind = "host";
    const auto job = Job::Create(options);
    EXPECT_OK(job);
    started.arrive_and_wait();
  });
  return counts;
}

void ExpectConstant(const std::vector<int>& sizes, int ranks_on_a_host,
                    int clusters, int round_trips) {
  for (const int size : sizes) {
    const Counts counts = CountStart(size, ranks_on_a_host, clusters);
    std::cout << size << " ranks: " << counts.round_trips << " round trips, "
              << counts.reports << " reports, " << counts.bytes_heard
              << " bytes heard\n";
    EXPECT_EQ(counts.round_trips, round_trips) << size << " ranks";
    // Each rank hears of every key that a rank sets, and of its deletion.
    EXPECT_GE(counts.reports, size);
    EXPECT_LE(counts.reports, 2 * round_trips * size);
  }
}

TEST(RoundTripsAtTheStart, OnOneHost) {
  ExpectConstant({4, 16, 64, 256}, 256, 1, 15);
}
TEST(RoundTripsAtTheStart, OneRankOnEachHost) {
  ExpectConstant({4, 8, 16}, 1, 1, 13);
}
TEST(RoundTripsAtTheStart, TwoClustersOfHosts) {
  ExpectConstant({8, 16, 32}, 2, 2, 19);
}

}  // namespace
}  // namespace weft
