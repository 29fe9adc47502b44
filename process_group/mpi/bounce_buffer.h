// Memory of Weft's own that MPI sends from and receives into, and the requests
// that may be using it.

#ifndef WEFT_PROCESS_GROUP_MPI_BOUNCE_BUFFER_H_
#define WEFT_PROCESS_GROUP_MPI_BOUNCE_BUFFER_H_

#include <mpi.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "weft/process_group/collectives.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/mpi/huge_pages.h"

namespace weft::mpi {

// For one call at a time. After an error it is only destroyed, and if MPI may
// still use the memory then, that is abandoned.
class BounceBuffer {
 public:
  // Messages are posted in batches, which are numbered from 0 and awaited
  // apart.
  static constexpr int kBatches = 6;

  // Throws std::bad_alloc.
  BounceBuffer(const HugePages& pages, size_t size, MPI_Comm comm,
               Engine& engine, const std::atomic<bool>& aborted)
      : memory_(pages.Borrow(size)),
        size_(size),
        comm_(comm),
        engine_(engine),
        aborted_(aborted) {}
  BounceBuffer(const BounceBuffer&) = delete;
  BounceBuffer& operator=(const BounceBuffer&) = delete;
  ~BounceBuffer();

  MutableBytes memory() const { return {memory_.get(), size_}; }

  // The data must lie in the memory. Messages match in order for each peer, and
  // empty ones are skipped. Errors come from Wait.
  void Send(int batch, const Outgoing& message);
  void Receive(int batch, const Incoming& message);

  // Returns once the batch is done, and its memory free, or on abort.
  absl::Status Wait(int batch);

  // Has `start` make the nonblocking `call` on the memory, and waits for that.
  absl::Status Run(std::string_view call,
                   absl::FunctionRef<int(MPI_Request*)> start);

 private:
  struct Posted {
    MPI_Request request = MPI_REQUEST_NULL;
    bool is_receive = false;
  };

  std::shared_ptr<std::byte> memory_;
  const size_t size_;
  MPI_Comm comm_;
  Engine& engine_;
  const std::atomic<bool>& aborted_;
  absl::Status status_;
  std::array<std::vector<Posted>, kBatches> batches_;
};

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_BOUNCE_BUFFER_H_
