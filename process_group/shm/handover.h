// How the ranks of a host find each other, and come to share memory.
//
// The memory has no name, and is not in /dev/shm: it cannot be left behind,
// that file system's size does not limit it, and only a process that was handed
// its descriptor can map it. Rank 0 hands it to sockets whose names it learns
// from the store, so only holders of the job's token get it.

#ifndef WEFT_PROCESS_GROUP_SHM_HANDOVER_H_
#define WEFT_PROCESS_GROUP_SHM_HANDOVER_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/base/fork.h"
#include "weft/process_group/rendezvous.h"

namespace weft::shm {

// For each rank, the lowest rank that it can share memory with. `hosts` is a
// guess at that, the same on every rank. Ranks that it puts together find out
// by trying; others never share.
absl::StatusOr<std::vector<int>> FindHosts(const Rendezvous& rendezvous,
                                           std::vector<int> hosts);

struct SharedFile {
  CloseOnForkDescriptor file;
  std::vector<std::string> notes;  // Each rank's.
};

// A file of `size` zeros, which takes memory only where it is used. Every rank
// of the rendezvous calls this with the same size, and a note for the others.
absl::StatusOr<SharedFile> ShareFile(const Rendezvous& rendezvous, size_t size,
                                     std::string_view note);

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_HANDOVER_H_
