#include "weft/job/compose.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/wire.h"
#include "weft/heter/heter_backend.h"
#include "weft/process_group/ccl/ccl_backend.h"

namespace weft {
namespace {

using BackendOr = absl::StatusOr<std::unique_ptr<Backend>>;
using heter::Topology;

// Makes the backend inside a part, or the one between parts.
using Make = absl::FunctionRef<BackendOr(const Rendezvous&)>;

// A part of one rank needs no inner backend, unless for its accelerator.
BackendOr Nest(const Rendezvous& all, Topology topology, Make make_inner,
               Make make_cross, bool keep_single_ranks = false) {
  const int part = topology.part_of(all.rank());
  const auto inside = [&]() -> BackendOr {
    const std::vector<int>& ranks = topology.ranks(part);
    if (ranks.size() == 1 && !keep_single_ranks)
      return std::make_unique<Backend>(0, 1);
    return make_inner(all.Subset("inner", ranks));
  };
  if (topology.parts() == 1) return inside();

  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Backend> cross, make_cross(all));
  if (topology.parts() == all.size() && !keep_single_ranks) return cross;
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Backend> inner, inside());
  return heter::CreateBackend(all, std::move(topology), std::move(inner),
                              std::move(cross));
}

// The clusters that will use a vendor's library: those whose ranks have the
// same one. A library refuses two ranks on one device, but one that was asked
// for by name gets to say so itself.
std::vector<int> ClustersWithOneLibrary(const std::vector<std::string>& devices,
                                        absl::Span<const RankInfo> infos,
                                        const std::vector<int>& clusters) {
  const auto library_of = [&](int rank) {
    return devices[rank].substr(0, devices[rank].find(' '));
  };
  std::set<int> found(clusters.begin(), clusters.end());
  std::set<std::pair<int, std::string_view>> seen;
  for (int rank = 0; rank < std::ssize(devices); ++rank) {
    const bool shared = !seen.emplace(clusters[rank], devices[rank]).second;
    if (devices[rank].empty() ||
        library_of(rank) != library_of(clusters[rank]) ||
        (shared && infos[rank].backend == BackendKind::kAuto)) {
      found.erase(clusters[rank]);
    }
  }
  return {found.begin(), found.end()};
}

absl::StatusOr<std::vector<int>> FindCclClusters(
    const Accelerator& accelerator, const Rendezvous& rendezvous,
    absl::Span<const RankInfo> infos, const std::vector<int>& clusters) {
  std::vector<int> found;
  if (std::ranges::none_of(infos, &RankInfo::has_accelerator)) return found;
  const std::string device =
      accelerator.library ? absl::StrCat(accelerator.library->name(), " ",
                                         accelerator.device->hardware_id())
                          : "";
  WEFT_ASSIGN_OR_RETURN(
      const std::string list,
      rendezvous.Combine("device", device, [&](const auto& devices) {
        return WireEncode(ClustersWithOneLibrary(devices, infos, clusters));
      }));
  if (WireDecode(list, found)) return found;
  return absl::DataLossError("rank 0 sent a malformed list of clusters");
}

// The one step that every group takes. In it the first of the group's ranks on
// each host says where their block of shared memory is, which this returns.
absl::StatusOr<uint64_t> MeetAndShareBlocks(const Connections& connections,
                                            const Rendezvous& rendezvous,
                                            absl::Span<const RankInfo> infos) {
  const int first = infos[rendezvous.rank()].member.host_id;
  const auto neighbours = static_cast<int>(std::ranges::count(
      infos, first, [](const RankInfo& info) { return info.member.host_id; }));
  const bool allocates =
      connections.memory && neighbours > 1 && rendezvous.rank() == first;
  const absl::StatusOr<uint64_t> own =
      allocates ? connections.memory->AllocateBlock(neighbours) : uint64_t{0};
  // A rank that has not come this far would miss the news of a failure.
  WEFT_ASSIGN_OR_RETURN(
      const auto blocks,
      rendezvous.AllGather("here",
                           allocates && own.ok() ? WireEncode(*own) : ""));
  WEFT_RETURN_IF_ERROR(own.status());
  uint64_t block = 0;
  if (connections.memory && neighbours > 1 &&
      !WireDecode(blocks[first], block)) {
    return absl::UnavailableError(
        absl::StrCat("rank ", first, " has no shared memory for the group"));
  }
  return block;
}

// Whether making this rank's backend takes steps of its own.
bool TakesSteps(const RankInfo& info) {
  return info.has_accelerator || info.backend == BackendKind::kMpi ||
         info.backend == BackendKind::kCustom;
}

}  // namespace

BackendOr ComposeBackend(const JobOptions& options,
                         const Connections& connections,
                         const Accelerator& accelerator,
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

  WEFT_ASSIGN_OR_RETURN(const uint64_t memory,
                        MeetAndShareBlocks(connections, rendezvous, infos));
  WEFT_ASSIGN_OR_RETURN(
      const std::vector<int> with_ccl,
      FindCclClusters(accelerator, rendezvous, infos, clusters));

  const auto make_gloo = [&](const Rendezvous& ranks) {
    return connections.gloo.CreateBackend(ranks, job_ranks);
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
      return connections.memory->CreateBackend(
          host.rank(), PlacesIn(connections.neighbours, host, job_ranks),
          memory);
    };
    return Nest(cluster, Topology(parts), make_shm, make_gloo);
  };
  const auto make_cluster = [&](const Rendezvous& cluster) -> BackendOr {
    WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Backend> backend,
                          make_host_side(cluster));
    if (std::ranges::count(with_ccl, clusters[rendezvous.rank()]) > 0) {
      WEFT_RETURN_IF_ERROR(ccl::AttachBackend(
          *backend, cluster, accelerator.library, *accelerator.device,
          /*whole_cluster=*/rendezvous.size() == options.world_size));
    }
    return backend;
  };
  const auto make_link = [&](const Rendezvous& ranks) {
    return connections.link ? connections.link.CreateBackend(ranks, job_ranks)
                            : make_gloo(ranks);
  };
  WEFT_ASSIGN_OR_RETURN(
      std::unique_ptr<Backend> backend,
      Nest(rendezvous, Topology(clusters, blocks), make_cluster, make_link,
           /*keep_single_ranks=*/!with_ccl.empty()));
  // No rank may use the group, or leave it, while another is still connecting.
  if (std::ranges::any_of(infos, TakesSteps)) {
    WEFT_RETURN_IF_ERROR(rendezvous.AllGather("ready", "").status());
  }
  return backend;
}

}  // namespace weft
