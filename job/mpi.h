// Weft with MPI. Linking //job:mpi is enough for Job::FromEnvironment() to
// start under mpirun or srun with no further settings, and for
// WEFT_BACKEND=mpi. This header is for a program that has a communicator of its
// own:
//
//   WEFT_ASSIGN_OR_RETURN(JobOptions options, JobOptionsFromMpi(comm));
//   WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Job> job, Job::Create(options));
//
// MPI must run at MPI_THREAD_MULTIPLE. If the program has not initialised it,
// Weft does, and finalises it at exit. Otherwise destroy the job and its groups
// before MPI_Finalize.

#ifndef WEFT_JOB_MPI_H_
#define WEFT_JOB_MPI_H_

#include <mpi.h>

#include "absl/status/statusor.h"
#include "weft/job/options.h"

namespace weft {

// Options for a job of the ranks of `comm`, with the MPI backend. The rest
// comes from the environment. `comm` must outlive the job, which sends on it
// only while it starts.
absl::StatusOr<JobOptions> JobOptionsFromMpi(MPI_Comm comm);

}  // namespace weft

#endif  // WEFT_JOB_MPI_H_
