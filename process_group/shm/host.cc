#include "weft/process_group/shm/host.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/shm/handover.h"

namespace weft::shm {

Host::Host(int rank, int size)
    : rank_(rank),
      size_(size),
      ring_capacity_(std::clamp<size_t>(
          std::bit_floor((size_t{8} << 20) / size), kPage, 1 << 20)),
      ring_size_(RoundUp(kPage + ring_capacity_ + ring_capacity_ / 4, kPage)),
      slabs_offset_(RoundUp(kApart + sizeof(Rank) * size, kPage)),
      rings_offset_(slabs_offset_ + sizeof(Slab) * kSlabs * size),
      blocks_offset_(rings_offset_ + ring_size_ * size * size) {}

absl::StatusOr<std::shared_ptr<Host>> Host::Connect(
    const Rendezvous& rendezvous) {
  if (rendezvous.size() > kMaxRanks) {
    return absl::InvalidArgumentError(
        absl::StrCat("at most ", kMaxRanks, " ranks can share memory, not ",
                     rendezvous.size()));
  }
  std::shared_ptr<Host> host(new Host(rendezvous.rank(), rendezvous.size()));
  cpu_set_t cores = {};
  sched_getaffinity(0, sizeof(cores), &cores);
  std::string_view note(reinterpret_cast<const char*>(&cores), sizeof(cores));
  while (note.ends_with('\0')) note.remove_suffix(1);
  WEFT_ASSIGN_OR_RETURN(SharedFile shared,
                        ShareFile(rendezvous, host->blocks_offset_, note));
  host->file_ = std::move(shared.file);
  host->cores_ = std::move(shared.notes);
  WEFT_ASSIGN_OR_RETURN(host->mapping_, host->Map(0, host->rings_offset_));
  auto* const start = static_cast<std::byte*>(host->mapping_.get());
  host->ranks_ = reinterpret_cast<Rank*>(start + kApart);
  host->slabs_ = reinterpret_cast<Slab*>(start + host->slabs_offset_);
  return host;
}

bool Host::AreCrowded(absl::Span<const int> ranks) const {
  cpu_set_t all = {};
  for (const int rank : ranks) {
    cpu_set_t its = {};
    cores_[rank].copy(reinterpret_cast<char*>(&its), sizeof(its));
    CPU_OR(&all, &all, &its);
  }
  return CPU_COUNT(&all) < std::ssize(ranks);
}

absl::StatusOr<std::shared_ptr<void>> Host::MapRing(int sender,
                                                    int receiver) const {
  const size_t index = static_cast<size_t>(receiver) * size_ + sender;
  return Map(rings_offset_ + ring_size_ * index, ring_size_);
}

absl::StatusOr<uint64_t> Host::Allocate(size_t size) const {
  auto& allocated = *static_cast<std::atomic<uint64_t>*>(mapping_.get());
  const uint64_t offset = blocks_offset_ + allocated.fetch_add(size);
  // Unlike ftruncate, this cannot undo what another rank does meanwhile.
  const int error =
      posix_fallocate(file_.get(), static_cast<off_t>(offset + size - 1), 1);
  if (error != 0) return absl::ErrnoToStatus(error, "allocating shared memory");
  return offset;
}

absl::StatusOr<std::shared_ptr<void>> Host::Map(uint64_t offset,
                                                size_t size) const {
  void* const data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED,
                          file_.get(), static_cast<off_t>(offset));
  if (data == MAP_FAILED) {
    return absl::ErrnoToStatus(errno, "mapping shared memory");
  }
  madvise(data, size, MADV_DONTFORK);  // A data loader must not keep it alive.
  return std::shared_ptr<void>(data, [size](void* p) { munmap(p, size); });
}

void Host::Free(void* memory, size_t size) {
  madvise(memory, size, MADV_REMOVE);
}

}  // namespace weft::shm
