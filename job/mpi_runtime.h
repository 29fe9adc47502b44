// What a job needs of MPI, without MPI's header or library. A program gets an
// implementation by linking //job:mpi.

#ifndef WEFT_JOB_MPI_RUNTIME_H_
#define WEFT_JOB_MPI_RUNTIME_H_

#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "weft/job/options.h"
#include "weft/process_group/backend_factory.h"
#include "weft/process_group/rendezvous.h"

namespace weft {

class MpiRuntime {
 public:
  virtual ~MpiRuntime() = default;

  // Gives every rank rank 0's short `text`. Fails unless MPI numbers the ranks
  // as `options` does.
  virtual absl::StatusOr<std::string> Announce(const JobOptions& options,
                                               std::string_view text) = 0;

  // The ranks must belong to one MPI job.
  virtual absl::StatusOr<BackendFactory> Connect(
      const Rendezvous& rendezvous) = 0;
};

}  // namespace weft

#endif  // WEFT_JOB_MPI_RUNTIME_H_
