// The backend for MPI. Broadcast, all-gather, all-to-all, and the integer
// reductions whose result no order can change use MPI's own collectives. The
// other reductions use Weft's kernels, since MPI fixes no order of operands,
// has no 16-bit floats, and may drop NaN from a maximum.
//
// MPI sees only Weft's own buffers, a bounded piece at a time. A posted MPI
// call cannot be cancelled, so that is what lets a failed call return and give
// the user's memory back. It also keeps every count far below 2^31.

#ifndef WEFT_PROCESS_GROUP_MPI_MPI_BACKEND_H_
#define WEFT_PROCESS_GROUP_MPI_MPI_BACKEND_H_

#include <mpi.h>

#include "absl/status/statusor.h"
#include "weft/process_group/backend_factory.h"
#include "weft/process_group/rendezvous.h"

namespace weft::mpi {

// The ranks of the rendezvous must all be in `parent`, in any order. They get
// one transport, and each backend a communicator for its collectives. `parent`
// is left as it is. Destroy the factory and its backends before MPI is
// finalised.
absl::StatusOr<BackendFactory> Connect(const Rendezvous& rendezvous,
                                       MPI_Comm parent);

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_MPI_BACKEND_H_
