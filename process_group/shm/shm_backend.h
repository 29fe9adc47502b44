// The backend for ranks on one host. Its collectives take no locks, and use a
// fixed amount of shared memory whatever the size of the messages.

#ifndef WEFT_PROCESS_GROUP_SHM_SHM_BACKEND_H_
#define WEFT_PROCESS_GROUP_SHM_SHM_BACKEND_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/rendezvous.h"

namespace weft::shm {

class Host;
class SlabPool;

// What all of a job's groups share on this host. Thread-safe.
class Connection {
 public:
  // The ranks must be able to share memory, which FindHosts tells.
  static absl::StatusOr<Connection> Open(const Rendezvous& rendezvous);

  // For the engine that its backends are bound to.
  EngineOptions engine_options() const;

  // Sets memory aside for a group of `size`. One of its ranks calls this, and
  // tells the others the result.
  absl::StatusOr<uint64_t> AllocateBlock(int size) const;

  // `peers` has each rank's number in the rendezvous that Open was given.
  absl::StatusOr<std::unique_ptr<Backend>> CreateBackend(
      int rank, const std::vector<int>& peers, uint64_t block) const;

 private:
  std::shared_ptr<Host> host_;
  std::shared_ptr<Transport> transport_;
  std::shared_ptr<SlabPool> pool_;
};

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_SHM_BACKEND_H_
