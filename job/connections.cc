#include "weft/job/connections.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/job/mpi_runtime.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/link/relay_transport.h"
#include "weft/process_group/shm/handover.h"
#include "weft/process_group/shm/shm_backend.h"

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

}  // namespace

bool SharesMemory(BackendKind kind) {
  return kind != BackendKind::kGloo && kind != BackendKind::kMpi &&
         kind != BackendKind::kCustom;
}

absl::StatusOr<std::unique_ptr<Backend>> Level::CreateBackend(
    const Rendezvous& rendezvous, absl::Span<const int> job_ranks) const {
  std::vector<int> peers(rendezvous.size());
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    const int job_rank = job_ranks[rendezvous.group_rank(rank)];
    peers[rank] = static_cast<int>(std::ranges::lower_bound(ranks, job_rank) -
                                   ranks.begin());
  }
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                        factory(rendezvous, peers));
  if (backend == nullptr || backend->rank() != rendezvous.rank() ||
      backend->size() != rendezvous.size()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the backend factory was asked for rank ", rendezvous.rank(), " of ",
        rendezvous.size(), ", and made something else"));
  }
  return backend;
}

absl::StatusOr<Connections> Connections::Open(
    const JobOptions& options, const Rendezvous& world,
    absl::Span<const RankInfo> infos) {
  Connections made;
  WEFT_ASSIGN_OR_RETURN(
      made.hosts,
      shm::FindHosts(world, absl::StrCat(options.cluster.size(), " ",
                                         options.cluster, options.host)));
  WEFT_RETURN_IF_ERROR(CheckClusters(infos, made.hosts));
  made.host.ranks = RanksWhere(world.size(), [&](int rank) {
    return made.hosts[rank] == made.hosts[world.rank()];
  });
  made.cluster.ranks = RanksWhere(world.size(), [&](int rank) {
    return infos[rank].member.cluster == options.cluster;
  });

  if (options.relay && std::ssize(made.cluster.ranks) < world.size()) {
    WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Transport> relay,
                          relay::Connect(world, *options.relay, options.token));
    made.link = {BackendsOn(std::move(relay)),
                 RanksWhere(world.size(), [](int) { return true; })};
  }

  EngineOptions waiting;
  if (SharesMemory(options.backend) && made.host.ranks.size() > 1) {
    WEFT_ASSIGN_OR_RETURN(
        const shm::Connection memory,
        shm::Connection::Open(world.Subset("host", made.host.ranks)));
    made.host.factory =
        std::bind_front(&shm::Connection::CreateBackend, memory);
    waiting = memory.engine_options();
  } else if (made.cluster.ranks.size() > 1) {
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
  return made;
}

}  // namespace weft
