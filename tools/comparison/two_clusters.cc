#include "weft/tools/comparison/two_clusters.h"

#include <array>
#include <barrier>
#include <memory>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/net/token.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/testing/lab/delay_proxy.h"
#include "weft/testing/lab/host.h"
#include "weft/tools/bench/timing.h"

namespace weft::comparison {
namespace {

constexpr char kLink[] = "wan";
constexpr const char* kAddresses[] = {"10.77.0.1", "10.77.0.2"};

// What the ranks' threads share.
struct Meter {
  absl::Status Measure(int rank, const std::string& label,
                       absl::FunctionRef<absl::Status()> call) {
    const auto barrier = [&] {
      together.arrive_and_wait();
      return absl::OkStatus();
    };
    WEFT_ASSIGN_OR_RETURN(const int64_t before, host.Traffic(kLink));
    WEFT_ASSIGN_OR_RETURN(samples[rank], bench::Time(1, barrier, call));
    together.arrive_and_wait();  // Now every rank's sample is there.
    if (rank != 0) return absl::OkStatus();
    WEFT_ASSIGN_OR_RETURN(const int64_t after, host.Traffic(kLink));
    if (const auto [entry, first] = results.try_emplace(label); !first) {
      entry->second.seconds.push_back(bench::Elapsed(samples));
      entry->second.wire_bytes.push_back(static_cast<double>(after - before));
    }
    return absl::OkStatus();
  }

  const lab::Host& host;
  std::barrier<> together{kRanks};
  std::array<bench::Sample, kRanks> samples;
  std::map<std::string, Series> results;  // Only rank 0 touches it.
};

}  // namespace

absl::StatusOr<std::map<std::string, Series>> RunOnTwoClusters(
    absl::FunctionRef<absl::Status(const LinkRank&)> body) {
  static const absl::Status kOpened = lab::OpenLab();
  WEFT_RETURN_IF_ERROR(kOpened);
  WEFT_ASSIGN_OR_RETURN(const lab::Host near, lab::Host::Create());
  WEFT_ASSIGN_OR_RETURN(const lab::Host far, lab::Host::Create());
  WEFT_RETURN_IF_ERROR(
      lab::Connect(kLink, near, kAddresses[0], far, kAddresses[1], "1gbit"));

  WEFT_ASSIGN_OR_RETURN(const std::string token, NewToken());
  absl::StatusOr<std::unique_ptr<RelayServer>> relay;
  absl::StatusOr<std::unique_ptr<lab::DelayProxy>> proxy;
  WEFT_RETURN_IF_ERROR(near.Visit([&] {
    relay = RelayServer::Start({{kAddresses[0], 0}, token});
    if (!relay.ok()) return;
    proxy =
        lab::DelayProxy::Start((*relay)->endpoint(), absl::Milliseconds(20));
  }));
  WEFT_RETURN_IF_ERROR(relay.status());
  WEFT_RETURN_IF_ERROR(proxy.status());

  Meter meter = {near};
  std::array<absl::Status, kRanks> outcomes;
  const auto run = [&](int rank) {
    const int cluster = rank / kClusterSize;
    outcomes[rank] =
        body({.options = {.rank = rank,
                          .world_size = kRanks,
                          .store = (*relay)->endpoint(),
                          .store_is_external = true,
                          .token = token,
                          .cluster = absl::StrCat(cluster),
                          .timeout = absl::Minutes(1)},
              .address = kAddresses[cluster],
              .distant_relay = (*proxy)->endpoint(),
              .measure = std::bind_front(&Meter::Measure, &meter, rank)});
    meter.together.arrive_and_drop();
  };
  {
    std::array<std::jthread, kRanks> threads;
    for (int rank = 0; rank < kRanks; ++rank) {
      WEFT_RETURN_IF_ERROR((rank < kClusterSize ? near : far).Visit([&] {
        threads[rank] = std::jthread(run, rank);
      }));
    }
  }
  for (const absl::Status& outcome : outcomes) WEFT_RETURN_IF_ERROR(outcome);
  return std::move(meter.results);
}

}  // namespace weft::comparison
