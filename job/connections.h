// What belongs to a job and is shared by its groups: the knowledge of who
// shares a host, the shared memory, Gloo, MPI, the relay, and the progress
// engine.

#ifndef WEFT_JOB_CONNECTIONS_H_
#define WEFT_JOB_CONNECTIONS_H_

#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/job/membership/membership.h"
#include "weft/job/membership/rank_info.h"
#include "weft/job/options.h"
#include "weft/process_group/backend_factory.h"
#include "weft/process_group/rendezvous.h"
#include "weft/process_group/shm/shm_backend.h"

namespace weft {

// Where each rank of `rendezvous` stands in `ranks`, which are the job's, and
// ascending. `job_ranks` has the job's number for each rank of the whole group.
std::vector<int> PlacesIn(absl::Span<const int> ranks,
                          const Rendezvous& rendezvous,
                          absl::Span<const int> job_ranks);

// One way of carrying data, among some of the job's ranks.
struct Level {
  explicit operator bool() const { return factory != nullptr; }

  absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
      const Rendezvous& rendezvous, absl::Span<const int> job_ranks) const;

  BackendFactory factory;  // Null if this rank has no use for the level.
  std::vector<int> ranks;  // Ascending.
};

struct Connections {
  // Every rank of the job calls this. `infos` has one for each. A rank may be
  // sent to only once it has returned, which takes a further step to know.
  static absl::StatusOr<Connections> Open(
      const JobOptions& options, const std::shared_ptr<Membership>& membership,
      const Rendezvous& world, absl::Span<const RankInfo> infos);

  // For each rank, the lowest that it can share memory with.
  std::vector<int> hosts;
  std::shared_ptr<Engine> engine;
  std::optional<shm::Connection> memory;
  std::vector<int> neighbours;  // Who shares that, ascending.
  Level cluster;                // MPI, or the program's own.
  Level gloo;
  Level link;  // The relay.
};

// Whether a cluster with this backend uses shared memory inside its hosts.
bool SharesMemory(BackendKind kind);

}  // namespace weft

#endif  // WEFT_JOB_CONNECTIONS_H_
