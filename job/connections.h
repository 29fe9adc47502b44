// What belongs to a job and is shared by its groups: the knowledge of who
// shares a host, the shared memory, MPI, the relay, and the progress engine.

#ifndef WEFT_JOB_CONNECTIONS_H_
#define WEFT_JOB_CONNECTIONS_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/job/membership/rank_info.h"
#include "weft/job/options.h"
#include "weft/process_group/backend_factory.h"
#include "weft/process_group/rendezvous.h"

namespace weft {

class Engine;

// One way of carrying data, among some of the job's ranks.
struct Level {
  explicit operator bool() const { return factory != nullptr; }

  // `job_ranks` has the job's number for each rank of the whole group.
  absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
      const Rendezvous& rendezvous, absl::Span<const int> job_ranks) const;

  BackendFactory factory;  // Null if this rank has no use for the level.
  std::vector<int> ranks;  // Ascending.
};

struct Connections {
  // Every rank of the job calls this. `infos` has one for each.
  static absl::StatusOr<Connections> Open(const JobOptions& options,
                                          const Rendezvous& world,
                                          absl::Span<const RankInfo> infos);

  // For each rank, the lowest that it can share memory with.
  std::vector<int> hosts;
  Level host;     // Shared memory.
  Level cluster;  // MPI, or the program's own.
  Level link;     // The relay.
  std::shared_ptr<Engine> engine;
};

// Whether a cluster with this backend uses shared memory inside its hosts.
bool SharesMemory(BackendKind kind);

}  // namespace weft

#endif  // WEFT_JOB_CONNECTIONS_H_
