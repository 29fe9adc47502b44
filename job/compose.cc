#include "weft/job/compose.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/heter/heter_backend.h"
#include "weft/job/linked/linked.h"
#include "weft/process_group/ccl/ccl_backend.h"

namespace weft {
namespace {

using BackendOr = absl::StatusOr<std::unique_ptr<Backend>>;
using heter::Topology;

// Makes the backend inside a part, or one that links this rank to `peers`.
using MakeInner = absl::FunctionRef<BackendOr(const Rendezvous&)>;
using MakeCross =
    absl::FunctionRef<BackendOr(const Rendezvous&, std::vector<int> peers)>;

// A part of one rank needs no inner backend, unless for its accelerator.
BackendOr Nest(const Rendezvous& all, Topology topology, MakeInner make_inner,
               MakeCross make_cross, bool keep_single_ranks = false) {
  const int part = topology.part_of(all.rank());
  const auto inside = [&]() -> BackendOr {
    const std::vector<int>& ranks = topology.ranks(part);
    if (ranks.size() == 1 && !keep_single_ranks)
      return std::make_unique<Backend>(0, 1);
    return make_inner(all.Subset("inner", ranks));
  };
  if (topology.parts() == 1) return inside();

  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Backend> cross,
                        make_cross(all, topology.Outsiders(part)));
  if (topology.parts() == all.size() && !keep_single_ranks) return cross;
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Backend> inner, inside());
  return heter::CreateBackend(all, std::move(topology), std::move(inner),
                              std::move(cross));
}

// The clusters that will use a vendor's library: those whose ranks have the
// same one. A library refuses two ranks on one device, but one that was asked
// for by name gets to say so itself.
absl::StatusOr<std::set<int>> FindCclClusters(
    const Accelerator& accelerator, const Rendezvous& rendezvous,
    absl::Span<const RankInfo> infos, const std::vector<int>& clusters) {
  if (std::ranges::none_of(infos, &RankInfo::has_accelerator))
    return std::set<int>();
  WEFT_ASSIGN_OR_RETURN(
      const auto devices,
      rendezvous.AllGather("device",
                           accelerator.library
                               ? absl::StrCat(accelerator.library->name(), " ",
                                              accelerator.device->hardware_id())
                               : ""));
  const auto library_of = [&](int rank) {
    return devices[rank].substr(0, devices[rank].find(' '));
  };
  std::set<int> found(clusters.begin(), clusters.end());
  std::set<std::pair<int, std::string_view>> seen;
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    const bool shared = !seen.emplace(clusters[rank], devices[rank]).second;
    if (devices[rank].empty() ||
        library_of(rank) != library_of(clusters[rank]) ||
        (shared && infos[rank].backend == BackendKind::kAuto)) {
      found.erase(clusters[rank]);
    }
  }
  return found;
}

}  // namespace

BackendOr ComposeBackend(const JobOptions& options,
                         const Connections& connections,
                         const Accelerator& accelerator,
                         const std::string& address,
                         const Rendezvous& rendezvous,
                         absl::Span<const RankInfo> infos) {
  std::map<std::string_view, int> first_of_cluster;
  std::vector<int> job_ranks;
  std::vector<int> clusters;
  std::vector<int> blocks;
  for (int rank = 0; rank < rendezvous.size(); ++rank) {
    const Member& member = infos[rank].member;
    job_ranks.push_back(member.job_rank);
    clusters.push_back(
        first_of_cluster.emplace(member.cluster, rank).first->second);
    blocks.push_back(SharesMemory(infos[rank].backend) ? member.host_id : 0);
  }

  WEFT_ASSIGN_OR_RETURN(
      const std::set<int> with_ccl,
      FindCclClusters(accelerator, rendezvous, infos, clusters));

  const auto make_gloo = [&](const Rendezvous& ranks,
                             std::vector<int> peers) -> BackendOr {
    if (&LinkedGlooFactory == nullptr) {
      return absl::FailedPreconditionError(
          "the ranks need Gloo to reach each other, but this program was built "
          "without it; build without --@weft//third_party:with_gloo=false, or "
          "keep each WEFT_CLUSTER to one host, leave WEFT_BACKEND unset, and "
          "join "
          "the clusters through a relay (WEFT_RELAY, or weft_run --relay)");
    }
    return LinkedGlooFactory()(ranks, address, std::move(peers), options.ports);
  };
  const auto make_host_side = [&](const Rendezvous& cluster) -> BackendOr {
    if (connections.cluster && cluster.size() > 1) {
      return connections.cluster.CreateBackend(cluster, job_ranks);
    }
    // Gloo alone is the case in which no two ranks count as neighbours.
    std::vector<int> parts(cluster.size());
    for (int rank = 0; rank < cluster.size(); ++rank) {
      parts[rank] = options.backend == BackendKind::kGloo
                        ? rank
                        : infos[cluster.group_rank(rank)].member.host_id;
    }
    const auto make_shm = [&](const Rendezvous& host) {
      return connections.host.CreateBackend(host, job_ranks);
    };
    return Nest(cluster, Topology(parts), make_shm, make_gloo);
  };
  const auto make_cluster = [&](const Rendezvous& cluster) -> BackendOr {
    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                          make_host_side(cluster));
    if (with_ccl.contains(clusters[rendezvous.rank()])) {
      WEFT_RETURN_IF_ERROR(ccl::AttachBackend(
          *backend, cluster, accelerator.library, *accelerator.device,
          /*whole_cluster=*/rendezvous.size() == options.world_size));
    }
    return backend;
  };
  const auto make_link = [&](const Rendezvous& ranks, std::vector<int> peers) {
    return connections.link ? connections.link.CreateBackend(ranks, job_ranks)
                            : make_gloo(ranks, std::move(peers));
  };
  return Nest(rendezvous, Topology(clusters, blocks), make_cluster, make_link,
              /*keep_single_ranks=*/!with_ccl.empty());
}

}  // namespace weft
