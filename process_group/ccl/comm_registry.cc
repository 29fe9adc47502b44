#include "weft/process_group/ccl/comm_registry.h"

#include <algorithm>
#include <cstdint>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/ccl/ring_group.h"
#include "weft/process_group/rendezvous.h"
#include "weft/store/prefix_store.h"

namespace weft::ccl {
namespace {

absl::Status NoLibrary() {
  return absl::FailedPreconditionError(
      "this registry was made without a library, and holds only groups");
}

absl::Status CheckRing(int ring) {
  if (ring >= 0) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrCat("ring id ", ring, " is negative"));
}

absl::Status CheckRank(int rank, int64_t size) {
  if (rank >= 0 && rank < size && size <= std::numeric_limits<int>::max()) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      absl::StrCat("rank ", rank, " is out of range for a ring of ", size));
}

absl::Status OnRing(int ring, const absl::Status& status) {
  return {status.code(),
          absl::StrCat("making ring ", ring, ": ", status.message())};
}

// Gives every rank's `words` to all, once they are seen to have the same
// `shape`. Each rank's keys are gone before it connects, and connecting waits
// for every rank, so a ring can be made again without meeting old ones.
absl::StatusOr<std::vector<std::vector<std::string>>> Meet(
    int ring, std::shared_ptr<Store> store, int rank, int size,
    absl::Duration timeout, const std::string& shape,
    const std::vector<std::string>& words) {
  WEFT_RETURN_IF_ERROR(CheckRank(rank, size));
  if (store == nullptr) return absl::InvalidArgumentError("the store is null");
  WEFT_ASSIGN_OR_RETURN(
      const Rendezvous rendezvous,
      Rendezvous::Create(
          std::make_shared<PrefixStore>(std::move(store),
                                        absl::StrCat("rings/", ring, "/")),
          rank, size, timeout));
  std::vector<std::vector<std::string>> all;
  const auto shapes = rendezvous.AllGather("shape", shape);
  if (!shapes.ok()) return OnRing(ring, shapes.status());
  for (int other = 0; other < size; ++other) {
    if ((*shapes)[other] == shape) continue;
    return OnRing(ring, absl::InvalidArgumentError(absl::StrCat(
                            "rank ", other, " asked for ", (*shapes)[other],
                            ", rank ", rank, " for ", shape)));
  }
  for (const std::string& word : words) {
    auto heard = rendezvous.AllGather(absl::StrCat(all.size()), word);
    if (!heard.ok()) return OnRing(ring, heard.status());
    all.push_back(*std::move(heard));
  }
  return all;
}

absl::StatusOr<CommRegistry::Comm> Only(
    const absl::StatusOr<std::vector<CommRegistry::Comm>>& comms) {
  if (!comms.ok()) return comms.status();
  return comms->front();
}

}  // namespace

absl::StatusOr<std::string> CommRegistry::NewId() {
  return library_ == nullptr ? NoLibrary() : library_->NewId();
}

absl::StatusOr<std::string> CommRegistry::NewId(Device& device) {
  return library_ == nullptr ? NoLibrary() : library_->NewIdOn(device);
}

const CommRegistry::Comm* CommRegistry::Find(int ring,
                                             const Device& device) const {
  const auto found = rings_.find(ring);
  if (found == rings_.end()) return nullptr;
  for (const Comm& comm : found->second.comms) {
    if (&comm->device() == &device) return &comm;
  }
  return nullptr;
}

absl::Status CommRegistry::Lists(absl::StatusCode code,
                                 std::string_view problem) const {
  std::vector<std::string> rings;
  for (const auto& [id, ring] : rings_) {
    std::vector<std::string> parts;
    parts.reserve(ring.comms.size() + 1);
    for (const Comm& comm : ring.comms)
      parts.emplace_back(comm->device().name());
    if (ring.group)
      parts.push_back(absl::StrCat("group \"", ring.group->name(), "\""));
    rings.push_back(
        absl::StrCat("ring ", id, " (", absl::StrJoin(parts, ", "), ")"));
  }
  return {code, absl::StrCat(
                    problem, "; the registry has ",
                    rings.empty() ? "no rings" : absl::StrJoin(rings, ", "))};
}

absl::Status CommRegistry::CheckVacant(int ring, Devices devices) const {
  WEFT_RETURN_IF_ERROR(CheckRing(ring));
  if (library_ == nullptr) return NoLibrary();
  WEFT_RETURN_IF_ERROR(timeout_.status());
  if (devices.empty())
    return absl::InvalidArgumentError("there are no devices");
  for (Device* const device : devices) {
    if (device == nullptr || device == &Device::Host() ||
        std::ranges::count(devices, device) > 1) {
      return absl::InvalidArgumentError(
          "each rank of a ring needs an accelerator of its own");
    }
    if (Find(ring, *device) != nullptr) {
      return Lists(
          absl::StatusCode::kAlreadyExists,
          absl::StrCat("ring ", ring, " is on ", device->name(), " already"));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<CommRegistry::Comm>> CommRegistry::Join(
    int ring, const Invitation& invitation, Devices devices) {
  {
    const MutexLock lock(mutex_);
    WEFT_RETURN_IF_ERROR(CheckVacant(ring, devices));
  }
  auto comms =
      Communicator::Connect(library_, invitation.id, invitation.first_rank,
                            invitation.size, devices, *timeout_);
  if (!comms.ok()) return OnRing(ring, comms.status());

  const MutexLock lock(mutex_);
  WEFT_RETURN_IF_ERROR(CheckVacant(ring, devices));
  std::erase_if(known_, [](const auto& comm) { return comm.expired(); });
  for (const Comm& comm : *comms) {
    comm->ring_id_ = ring;
    rings_[ring].comms.push_back(comm);
    known_.push_back(comm);
  }
  return comms;
}

absl::StatusOr<CommRegistry::Comm> CommRegistry::Create(int ring,
                                                        std::string_view id,
                                                        int rank, int size,
                                                        Device& device) {
  return Only(CreateAcross(ring, id, rank, size, {&device}));
}

absl::StatusOr<CommRegistry::Comm> CommRegistry::Create(
    int ring, std::shared_ptr<Store> store, int rank, int size,
    Device& device) {
  return Only(CreateAcross(ring, std::move(store), rank, size, {&device}));
}

absl::StatusOr<std::vector<CommRegistry::Comm>> CommRegistry::CreateLocal(
    int ring, Devices devices) {
  {
    const MutexLock lock(mutex_);
    WEFT_RETURN_IF_ERROR(CheckVacant(ring, devices));
  }
  WEFT_ASSIGN_OR_RETURN(const std::string id, NewId(*devices[0]));
  return CreateAcross(ring, id, 0, 1, devices);
}

absl::StatusOr<std::vector<CommRegistry::Comm>> CommRegistry::CreateAcross(
    int ring, std::string_view id, int process, int processes,
    Devices devices) {
  const int each = static_cast<int>(devices.size());
  WEFT_RETURN_IF_ERROR(CheckRank(process, processes));
  WEFT_RETURN_IF_ERROR(CheckRank(0, int64_t{processes} * std::max(each, 1)));
  return Join(ring, {std::string(id), process * each, processes * each},
              devices);
}

absl::StatusOr<std::vector<CommRegistry::Comm>> CommRegistry::CreateAcross(
    int ring, std::shared_ptr<Store> store, int process, int processes,
    Devices devices) {
  {
    const MutexLock lock(mutex_);
    WEFT_RETURN_IF_ERROR(CheckVacant(ring, devices));
  }
  WEFT_ASSIGN_OR_RETURN(const std::string id,
                        process == 0 ? NewId(*devices[0]) : std::string());
  WEFT_ASSIGN_OR_RETURN(const auto heard,
                        Meet(ring, std::move(store), process, processes,
                             *timeout_, absl::StrCat(processes, " processes"),
                             {id, absl::StrCat(devices.size())}));
  Invitation invitation = {.id = heard[0][0]};
  for (int other = 0; other < processes; ++other) {
    if (other == process) invitation.first_rank = invitation.size;
    int count = 0;
    if (!absl::SimpleAtoi(heard[1][other], &count) || count < 1 ||
        count > std::numeric_limits<int>::max() - invitation.size) {
      return absl::DataLossError("a peer sent a malformed number of devices");
    }
    invitation.size += count;
  }
  return Join(ring, invitation, devices);
}

absl::StatusOr<CommRegistry::Hierarchy> CommRegistry::CreateHierarchy(
    int inner_ring, int outer_ring, std::shared_ptr<Store> store, int rank,
    int size, int node_size, Device& device) {
  if (inner_ring == outer_ring || node_size < 1) {
    return absl::InvalidArgumentError(
        "a hierarchy needs two ring ids, and nodes of at least one rank");
  }
  {
    const MutexLock lock(mutex_);
    WEFT_RETURN_IF_ERROR(CheckVacant(inner_ring, {&device}));
    WEFT_RETURN_IF_ERROR(CheckVacant(outer_ring, {&device}));
  }
  const int node = rank / node_size;
  const int place = rank % node_size;
  WEFT_ASSIGN_OR_RETURN(const std::string inner_id,
                        place == 0 ? NewId(device) : std::string());
  WEFT_ASSIGN_OR_RETURN(const std::string outer_id,
                        node == 0 ? NewId(device) : std::string());
  WEFT_ASSIGN_OR_RETURN(
      const auto ids, Meet(inner_ring, std::move(store), rank, size, *timeout_,
                           absl::StrCat(size, " ranks in nodes of ", node_size),
                           {inner_id, outer_id}));

  const int leader = rank - place;
  Hierarchy hierarchy;
  WEFT_ASSIGN_OR_RETURN(hierarchy.inner,
                        Create(inner_ring, ids[0][leader], place,
                               std::min(node_size, size - leader), device));
  absl::StatusOr<Comm> outer =
      Create(outer_ring, ids[1][place], node,
             (size - place - 1) / node_size + 1, device);
  if (!outer.ok()) Release(inner_ring, device).IgnoreError();
  WEFT_ASSIGN_OR_RETURN(hierarchy.outer, std::move(outer));
  return hierarchy;
}

absl::StatusOr<CommRegistry::Comm> CommRegistry::Adopt(int ring, void* handle,
                                                       Device& device,
                                                       Ownership ownership) {
  WEFT_RETURN_IF_ERROR(CheckRing(ring));
  if (library_ == nullptr) return NoLibrary();
  WEFT_RETURN_IF_ERROR(timeout_.status());
  std::vector<Comm> outlive_the_lock;
  decltype(Ring::ring_groups)::node_type replaced;
  const MutexLock lock(mutex_);
  std::erase_if(known_, [](const auto& comm) { return comm.expired(); });
  for (const auto& each : known_) {
    const Comm& other = outlive_the_lock.emplace_back(each.lock());
    if (other == nullptr || handle == nullptr) continue;
    // After an error native_handle() hides a handle that is yet to be freed.
    if (const MutexLock its(other->mutex_); other->handle_ == handle) {
      return absl::AlreadyExistsError(absl::StrCat(
          "the handle is in use as a communicator of ring ", other->ring_id()));
    }
  }
  WEFT_ASSIGN_OR_RETURN(Comm comm, Communicator::Adopt(library_, handle, device,
                                                       ownership, *timeout_));
  comm->ring_id_ = ring;
  replaced = rings_[ring].ring_groups.extract(&device);
  std::vector<Comm>& comms = rings_[ring].comms;
  std::erase_if(comms,
                [&](const Comm& old) { return &old->device() == &device; });
  comms.push_back(comm);
  known_.push_back(comm);
  return comm;
}

absl::Status CommRegistry::AddGroup(int ring,
                                    std::shared_ptr<ProcessGroup> group) {
  WEFT_RETURN_IF_ERROR(CheckRing(ring));
  if (group == nullptr) return absl::InvalidArgumentError("the group is null");
  const MutexLock lock(mutex_);
  if (rings_.contains(ring)) {
    return Lists(absl::StatusCode::kAlreadyExists,
                 absl::StrCat("ring ", ring, " exists already"));
  }
  Ring& added = rings_[ring];
  if (const Comm comm = group->communicator()) {
    comm->ring_id_ = ring;
    added.comms.push_back(comm);
    known_.push_back(comm);
  }
  added.group = std::move(group);
  return absl::OkStatus();
}

absl::Status CommRegistry::AddGroup(int ring, ProcessGroup& group) {
  return AddGroup(ring, {std::shared_ptr<void>(), &group});
}

absl::StatusOr<CommRegistry::Comm> CommRegistry::Get(int ring) const {
  const MutexLock lock(mutex_);
  const auto found = rings_.find(ring);
  if (found == rings_.end() || found->second.comms.empty()) {
    return Lists(absl::StatusCode::kNotFound,
                 absl::StrCat("ring ", ring, " has no communicator"));
  }
  if (found->second.comms.size() > 1) {
    return Lists(
        absl::StatusCode::kInvalidArgument,
        absl::StrCat("ring ", ring, " has several devices, so name one"));
  }
  return found->second.comms.front();
}

absl::StatusOr<CommRegistry::Comm> CommRegistry::Get(
    int ring, const Device& device) const {
  const MutexLock lock(mutex_);
  if (const Comm* comm = Find(ring, device)) return *comm;
  return Lists(
      absl::StatusCode::kNotFound,
      absl::StrCat("ring ", ring, " has no communicator on ", device.name()));
}

absl::StatusOr<std::shared_ptr<ProcessGroup>> CommRegistry::GetGroup(
    int ring) const {
  const MutexLock lock(mutex_);
  const auto found = rings_.find(ring);
  if (found != rings_.end() && found->second.group) return found->second.group;
  return Lists(absl::StatusCode::kNotFound,
               absl::StrCat("ring ", ring,
                            " has no group, which AddGroup would give it"));
}

absl::StatusOr<std::shared_ptr<ProcessGroup>> CommRegistry::GroupFor(
    int ring, const Device* device) const {
  if (auto added = GetGroup(ring); added.ok()) return added;
  WEFT_ASSIGN_OR_RETURN(const Comm comm,
                        device != nullptr ? Get(ring, *device) : Get(ring));
  const MutexLock lock(mutex_);
  if (const Comm* const now = Find(ring, comm->device());
      !now || *now != comm) {
    return absl::NotFoundError(absl::StrCat("ring ", ring, " was released"));
  }
  std::shared_ptr<ProcessGroup>& group =
      rings_.at(ring).ring_groups[&comm->device()];
  if (group == nullptr) {
    WEFT_RETURN_IF_ERROR(timeout_.status());
    WEFT_ASSIGN_OR_RETURN(group, CreateRingGroup(comm, *timeout_));
  }
  return group;
}

absl::StatusOr<int> CommRegistry::RingOf(const void* handle) const {
  const MutexLock lock(mutex_);
  for (const auto& [id, ring] : rings_) {
    for (const Comm& comm : ring.comms) {
      if (handle != nullptr && comm->native_handle() == handle) return id;
    }
  }
  return Lists(absl::StatusCode::kNotFound, "no ring has that handle");
}

absl::Status CommRegistry::Release(int ring) {
  decltype(rings_)::node_type released;
  const MutexLock lock(mutex_);
  released = rings_.extract(ring);
  if (released) return absl::OkStatus();
  return Lists(absl::StatusCode::kNotFound,
               absl::StrCat("there is no ring ", ring));
}

absl::Status CommRegistry::Release(int ring, const Device& device) {
  WEFT_ASSIGN_OR_RETURN(const Comm released, Get(ring, device));
  decltype(Ring::ring_groups)::node_type its_group;
  const MutexLock lock(mutex_);
  const auto found = rings_.find(ring);
  if (found == rings_.end()) return absl::OkStatus();
  its_group = found->second.ring_groups.extract(&device);
  std::erase(found->second.comms, released);
  if (found->second.comms.empty() && !found->second.group) rings_.erase(found);
  return absl::OkStatus();
}

void CommRegistry::ReleaseAll() {
  std::map<int, Ring> released;
  const MutexLock lock(mutex_);
  released.swap(rings_);
}

}  // namespace weft::ccl
