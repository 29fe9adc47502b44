#include "weft/job/mpi.h"

#include <array>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/job/linked/linked.h"
#include "weft/job/mpi_runtime.h"
#include "weft/process_group/mpi/environment.h"
#include "weft/process_group/mpi/mpi_backend.h"

namespace weft {
namespace {

absl::Status Locate(MPI_Comm comm, int& rank, int& size) {
  WEFT_RETURN_IF_ERROR(mpi::Initialize());
  if (comm == MPI_COMM_NULL) {
    return absl::InvalidArgumentError("the communicator is MPI_COMM_NULL");
  }
  WEFT_RETURN_IF_ERROR(mpi::Check(MPI_Comm_rank(comm, &rank), "MPI_Comm_rank"));
  return mpi::Check(MPI_Comm_size(comm, &size), "MPI_Comm_size");
}

class Communicator final : public MpiRuntime {
 public:
  explicit Communicator(MPI_Comm comm) : comm_(comm) {}

  absl::StatusOr<std::string> Announce(const JobOptions& options,
                                       std::string_view text) override {
    int rank = 0;
    int size = 0;
    WEFT_RETURN_IF_ERROR(Locate(comm_, rank, size));
    if (rank != options.rank || size != options.world_size) {
      return absl::FailedPreconditionError(absl::StrCat(
          "to MPI this is rank ", rank, " of ", size,
          ", so it cannot introduce the ranks; use the mpirun of the MPI that "
          "the program links, or set WEFT_STORE and WEFT_TOKEN"));
    }

    const auto buffer = std::make_shared<std::array<char, 1024>>();
    text.copy(buffer->data(), buffer->size() - 1);
    const mpi::ReturningErrors returning(comm_);
    MPI_Request request;
    int code = MPI_Ibcast(buffer->data(), static_cast<int>(buffer->size()),
                          MPI_CHAR, 0, comm_, &request);
    int done = 0;
    const Deadline deadline = DeadlineAfter(options.timeout);
    mpi::Poll([&] {
      if (code == MPI_SUCCESS)
        code = MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      return code != MPI_SUCCESS || done || HasPassed(deadline);
    });
    if (done) return std::string(buffer->data());
    mpi::Abandon(buffer);
    WEFT_RETURN_IF_ERROR(mpi::Check(code, "MPI_Ibcast"));
    return absl::DeadlineExceededError(absl::StrCat(
        "rank 0's address did not come through MPI in ",
        absl::FormatDuration(options.timeout), "; some rank has not joined"));
  }

  absl::StatusOr<BackendFactory> Connect(
      const Rendezvous& rendezvous) override {
    return mpi::Connect(rendezvous, comm_);
  }

 private:
  MPI_Comm comm_;
};

}  // namespace

std::shared_ptr<MpiRuntime> LinkedMpiRuntime() {
  return std::make_shared<Communicator>(MPI_COMM_WORLD);
}

absl::StatusOr<JobOptions> JobOptionsFromMpi(MPI_Comm comm) {
  WEFT_ASSIGN_OR_RETURN(JobOptions options, JobOptions::FromEnvironment());
  WEFT_RETURN_IF_ERROR(Locate(comm, options.rank, options.world_size));
  options.backend = BackendKind::kMpi;
  options.mpi = std::make_shared<Communicator>(comm);
  return options;
}

}  // namespace weft
