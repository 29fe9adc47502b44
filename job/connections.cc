#include "weft/job/connections.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/job/linked/linked.h"
#include "weft/job/mpi_runtime.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/link/relay_transport.h"
#include "weft/process_group/shm/handover.h"
#include "weft/store/prefix_store.h"

namespace weft {
namespace {

// Every rank checks every cluster, so that all give the same error.
absl::Status CheckClusters(absl::Span<const RankInfo> infos,
                           const std::vector<int>& hosts) {
  std::map<std::string_view, int> leaders;
  for (int rank = 0; rank < std::ssize(infos); ++rank) {
    const RankInfo& other = infos[rank];
    const int leader =
        leaders.emplace(other.member.cluster, rank).first->second;
    const RankInfo& first = infos[leader];
    if (other.backend != first.backend) {
      return absl::InvalidArgumentError(absl::StrCat(
          "WEFT_BACKEND is ", Name(other.backend), " on ", other.Describe(),
          " but ", Name(first.backend), " on ", first.Describe(),
          "; the ranks of a cluster must agree"));
    }
    if (first.backend == BackendKind::kShm && hosts[rank] != hosts[leader]) {
      return absl::FailedPreconditionError(
          absl::StrCat("WEFT_BACKEND is shm, but ", other.Describe(),
                       " cannot share memory with ", first.Describe()));
    }
  }
  return absl::OkStatus();
}

std::vector<int> RanksWhere(int size, absl::FunctionRef<bool(int)> belongs) {
  std::vector<int> ranks;
  for (int rank = 0; rank < size; ++rank) {
    if (belongs(rank)) ranks.push_back(rank);
  }
  return ranks;
}

// For each rank, the lowest with the same names for its cluster and its host.
std::vector<int> HostsByName(absl::Span<const RankInfo> infos) {
  std::map<std::pair<std::string_view, std::string_view>, int> firsts;
  std::vector<int> hosts;
  for (const RankInfo& info : infos) {
    const Member& member = info.member;
    hosts.push_back(
        firsts.try_emplace({member.cluster, member.host}, member.job_rank)
            .first->second);
  }
  return hosts;
}

absl::StatusOr<std::shared_ptr<Transport>> OpenGloo(
    const JobOptions& options, const std::shared_ptr<Membership>& membership,
    const Connections& connections) {
  if (&LinkedGlooFactory == nullptr) {
    return absl::FailedPreconditionError(
        "the ranks need Gloo to reach each other, but this program was built "
        "without it; build without --@weft//third_party:with_gloo=false, or "
        "keep each WEFT_CLUSTER to one host, leave WEFT_BACKEND unset, and "
        "join the clusters through a relay (WEFT_RELAY, or weft_run --relay)");
  }
  return LinkedGlooFactory()(
      {.rank = options.rank,
       .size = options.world_size,
       .cluster = connections.cluster.ranks,
       .address = membership->link().address,
       .ports = options.ports,
       .timeout = options.timeout,
       .engine = connections.engine,
       .store = std::make_shared<PrefixStore>(membership->store(), "gloo/"),
       .background = std::bind_front(&Membership::InBackground, membership)});
}

}  // namespace

bool SharesMemory(BackendKind kind) {
  return kind != BackendKind::kGloo && kind != BackendKind::kMpi &&
         kind != BackendKind::kCustom;
}

std::vector<int> PlacesIn(absl::Span<const int> ranks,
                          const Rendezvous& rendezvous,
                          absl::Span<const int> job_ranks) {
  std::vector<int> peers(rendezvous.size());
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    const int job_rank = job_ranks[rendezvous.group_rank(rank)];
    peers[rank] = static_cast<int>(std::ranges::lower_bound(ranks, job_rank) -
                                   ranks.begin());
  }
  return peers;
}

absl::StatusOr<std::unique_ptr<Backend>> Level::CreateBackend(
    const Rendezvous& rendezvous, absl::Span<const int> job_ranks) const {
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<Backend> backend,
      factory(rendezvous, PlacesIn(ranks, rendezvous, job_ranks)));
  if (backend == nullptr || backend->rank() != rendezvous.rank() ||
      backend->size() != rendezvous.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the backend factory was asked for rank ", rendezvous.rank(), " of ",
        rendezvous.size(), ", and made something else"));
  }
  return backend;
}

absl::StatusOr<Connections> Connections::Open(
    const JobOptions& options, const std::shared_ptr<Membership>& membership,
    const Rendezvous& world, absl::Span<const RankInfo> infos) {
  // A rank that has not come this far would miss the news of a failure.
  WEFT_RETURN_IF_ERROR(world.AllGather("joined", "").status());
  Connections made;
  WEFT_ASSIGN_OR_RETURN(made.hosts, shm::FindHosts(world, HostsByName(infos)));
  WEFT_RETURN_IF_ERROR(CheckClusters(infos, made.hosts));
  const std::vector<int> all =
      RanksWhere(world.size(), [](int) { return true; });
  made.neighbours = RanksWhere(world.size(), [&](int rank) {
    return made.hosts[rank] == made.hosts[world.rank()];
  });
  made.cluster.ranks = RanksWhere(world.size(), [&](int rank) {
    return infos[rank].member.cluster == options.cluster;
  });
  const size_t cluster_size = made.cluster.ranks.size();

  if (options.relay && cluster_size < all.size()) {
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Transport> relay,
                          relay::Connect(world, *options.relay, options.token));
    made.link = {BackendsOn(std::move(relay)), all};
  }
  const bool needs_gloo =
      (!made.link && cluster_size < all.size()) ||
      (options.backend == BackendKind::kGloo && cluster_size > 1) ||
      (SharesMemory(options.backend) && made.neighbours.size() < cluster_size);

  EngineOptions waiting;
  if (needs_gloo) waiting.yield_time = EngineOptions::kLongYield;
  if (SharesMemory(options.backend) && made.neighbours.size() > 1) {
    WEFT_ASSIGN_OR_RETURN(made.memory, shm::Connection::Open(world.Subset(
                                           "host", made.neighbours)));
    waiting = made.memory->engine_options();
  } else if (cluster_size > 1) {
    const Rendezvous cluster = world.Subset("cluster", made.cluster.ranks);
    if (options.backend == BackendKind::kMpi) {
      WEFT_ASSIGN_OR_RETURN(made.cluster.factory,
                            options.mpi->Connect(cluster));
    } else if (options.backend == BackendKind::kCustom) {
      WEFT_ASSIGN_OR_RETURN(made.cluster.factory, options.connect(cluster));
      if (!made.cluster) {
        return absl::InvalidArgumentError(
            "JobOptions::connect gave no factory");
      }
    }
  }
  WEFT_ASSIGN_OR_RETURN(made.engine, Engine::Create(std::move(waiting)));
  if (needs_gloo) {
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Transport> gloo,
                          OpenGloo(options, membership, made));
    made.gloo = {BackendsOn(std::move(gloo)), all};
  }
  return made;
}

}  // namespace weft
