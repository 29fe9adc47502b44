// Picks a group's backends and fits them together: shared memory inside a host,
// Gloo between hosts, and Gloo or the relay between clusters. A level that
// would have only one part, or only parts of one rank, is left out. A cluster
// whose ranks each have an accelerator also gets the vendor's library.

#ifndef WEFT_JOB_COMPOSE_H_
#define WEFT_JOB_COMPOSE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "weft/job/accelerator.h"
#include "weft/job/connections.h"
#include "weft/job/membership/rank_info.h"
#include "weft/job/options.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/rendezvous.h"

namespace weft {

// `infos` has one for each rank of the rendezvous, with its host id. Returns
// once every rank has called it.
absl::StatusOr<std::unique_ptr<Backend>> ComposeBackend(
    const JobOptions& options, const Connections& connections,
    const Accelerator& accelerator, const Rendezvous& rendezvous,
    absl::Span<const RankInfo> infos);

}  // namespace weft

#endif  // WEFT_JOB_COMPOSE_H_
