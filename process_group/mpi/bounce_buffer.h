// Memory of Weft's own that MPI sends from and receives into, for algorithms
// that work in it directly rather than copy each message through a stage.

#ifndef WEFT_PROCESS_GROUP_MPI_BOUNCE_BUFFER_H_
#define WEFT_PROCESS_GROUP_MPI_BOUNCE_BUFFER_H_

#include <mpi.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "weft/process_group/backend.h"

namespace weft::mpi {

// For one thread at a time. After an error it is only destroyed, and if MPI may
// still use the memory then, that is abandoned.
class BounceBuffer {
 public:
  // Messages are posted in batches, which are numbered from 0 and awaited
  // apart.
  static constexpr int kBatches = 6;

  BounceBuffer(MPI_Comm comm, int tag, const std::atomic<bool>& aborted)
      : comm_(comm), tag_(tag), aborted_(aborted) {}
  BounceBuffer(const BounceBuffer&) = delete;
  BounceBuffer& operator=(const BounceBuffer&) = delete;
  ~BounceBuffer();

  // Valid until the next call, which needs every batch to have been awaited.
  absl::StatusOr<MutableBytes> Get(size_t size);

  // The data must lie in what Get returned. Messages match in order for each
  // peer, and empty ones are skipped. Errors come from Wait.
  void Send(int batch, const Outgoing& message);
  void Receive(int batch, const Incoming& message);

  // Returns once the batch is done, and its memory free, or on abort.
  absl::Status Wait(int batch);

  void CancelReceives();

 private:
  struct Posted {
    MPI_Request request = MPI_REQUEST_NULL;
    bool is_receive = false;
  };

  MPI_Comm comm_;
  const int tag_;
  const std::atomic<bool>& aborted_;
  absl::Status status_;
  std::shared_ptr<void> memory_;
  size_t capacity_ = 0;
  std::array<std::vector<Posted>, kBatches> batches_;
};

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_BOUNCE_BUFFER_H_
