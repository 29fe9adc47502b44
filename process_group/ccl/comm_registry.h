// Finds communicators by ring id and device, for a framework whose operators
// name a ring rather than hold a group.
//
//   WEFT_ASSIGN_OR_RETURN(auto library, nccl::Load());
//   CommRegistry registry(library);
//   WEFT_RETURN_IF_ERROR(registry.Create(0, store, rank, size, gpu).status());
//   WEFT_ASSIGN_OR_RETURN(auto comm, registry.Get(0));
//
// It is an ordinary object: keep it where its users can reach it. They share
// the communicators with it, so releasing or replacing one never leaves them
// dangling. A handle is freed when its last user lets go.

#ifndef WEFT_PROCESS_GROUP_CCL_COMM_REGISTRY_H_
#define WEFT_PROCESS_GROUP_CCL_COMM_REGISTRY_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/mutex.h"
#include "weft/base/timeout.h"
#include "weft/process_group/ccl/communicator.h"
#include "weft/process_group/ccl/library.h"
#include "weft/process_group/process_group.h"
#include "weft/store/store.h"

namespace weft::ccl {

// Thread-safe. Ring ids are 0 or more.
class CommRegistry {
 public:
  using Comm = std::shared_ptr<Communicator>;
  using Devices = absl::Span<Device* const>;

  // Two levels of rings: `inner` joins a node's ranks, and `outer` those that
  // have this rank's place in their nodes.
  struct Hierarchy {
    Comm inner;
    Comm outer;
  };

  // With no library, it holds only groups. `timeout` bounds each creation, and
  // each call on a ring without a group. By default it is WEFT_TIMEOUT.
  explicit CommRegistry(std::shared_ptr<Library> library = nullptr,
                        std::optional<absl::Duration> timeout = std::nullopt)
      : library_(std::move(library)),
        timeout_(timeout ? *timeout : TimeoutFromEnvironment()) {}

  // One rank makes an id, and the program takes it to the others. HCCL needs
  // that rank's device for it, unless one is current on the thread.
  absl::StatusOr<std::string> NewId();
  absl::StatusOr<std::string> NewId(Device& device);

  // Each returns once every rank has called. A ring must not have the device
  // yet. Through a store, an error names the ranks that are absent.
  absl::StatusOr<Comm> Create(int ring, std::string_view id, int rank, int size,
                              Device& device);
  absl::StatusOr<Comm> Create(int ring, std::shared_ptr<Store> store, int rank,
                              int size, Device& device);

  // A ring of these devices alone, ranked in this order.
  absl::StatusOr<std::vector<Comm>> CreateLocal(int ring, Devices devices);

  // A ring of several processes' devices, ranked by process and then in this
  // order. With an id each has as many devices; with a store, any number.
  absl::StatusOr<std::vector<Comm>> CreateAcross(int ring, std::string_view id,
                                                 int process, int processes,
                                                 Devices devices);
  absl::StatusOr<std::vector<Comm>> CreateAcross(int ring,
                                                 std::shared_ptr<Store> store,
                                                 int process, int processes,
                                                 Devices devices);

  // Each `node_size` consecutive ranks are a node. The last may have fewer.
  absl::StatusOr<Hierarchy> CreateHierarchy(int inner_ring, int outer_ring,
                                            std::shared_ptr<Store> store,
                                            int rank, int size, int node_size,
                                            Device& device);

  // Takes a handle of this library's that was made elsewhere, in place of
  // whatever the ring had on the device.
  absl::StatusOr<Comm> Adopt(int ring, void* handle, Device& device,
                             Ownership ownership);

  // Gives a new ring a group, and with it the group's communicator, if it has
  // one. That is closed when the group is destroyed.
  absl::Status AddGroup(int ring, std::shared_ptr<ProcessGroup> group);

  // Likewise for one that stays yours, such as job.world(). Do not use the ring
  // once the group is gone.
  absl::Status AddGroup(int ring, ProcessGroup& group);

  // An error lists the rings that exist. The first form needs a ring with one
  // device in this process.
  absl::StatusOr<Comm> Get(int ring) const;
  absl::StatusOr<Comm> Get(int ring, const Device& device) const;
  absl::StatusOr<std::shared_ptr<ProcessGroup>> GetGroup(int ring) const;
  absl::StatusOr<int> RingOf(const void* handle) const;

  // What a library such as MoE makes its collectives on: the ring's group, or
  // else one on its communicator alone, which is made on first use (see
  // ring_group.h). `device` chooses among several, and may otherwise be null.
  absl::StatusOr<std::shared_ptr<ProcessGroup>> GroupFor(
      int ring, const Device* device) const;

  absl::Status Release(int ring);
  absl::Status Release(int ring, const Device& device);
  void ReleaseAll();

 private:
  struct Ring {
    std::vector<Comm> comms;
    std::shared_ptr<ProcessGroup> group;
    // Those that GroupFor has made.
    mutable std::map<const Device*, std::shared_ptr<ProcessGroup>> ring_groups;
  };

  // What a process knows when it connects.
  struct Invitation {
    std::string id;
    int first_rank = 0;
    int size = 0;
  };

  absl::StatusOr<std::vector<Comm>> Join(int ring, const Invitation& invitation,
                                         Devices devices);

  absl::Status CheckVacant(int ring, Devices devices) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  const Comm* Find(int ring, const Device& device) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Status Lists(absl::StatusCode code, std::string_view problem) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::shared_ptr<Library> library_;
  const absl::StatusOr<absl::Duration> timeout_;

  // No communicator or group is destroyed under it, since that can block.
  mutable Mutex mutex_;
  std::map<int, Ring> rings_ ABSL_GUARDED_BY(mutex_);
  // All that were ever here and are still in use, so that none gets two owners.
  std::vector<std::weak_ptr<Communicator>> known_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_COMM_REGISTRY_H_
