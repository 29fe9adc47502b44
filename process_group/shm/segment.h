// Memory shared by the ranks of one host.
//
// It has no name, and is not in /dev/shm: it cannot be left behind, that file
// system's size does not limit it, and only a process that was handed its
// descriptor can map it. Rank 0 hands it to sockets whose names it learns from
// the store, so only holders of the job's token get it.

#ifndef WEFT_PROCESS_GROUP_SHM_SEGMENT_H_
#define WEFT_PROCESS_GROUP_SHM_SEGMENT_H_

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/process_group/rendezvous.h"

namespace weft::shm {

// Zeroed at first, and unmapped with the last copy of the pointer. Every rank
// of the rendezvous calls this with the same size.
absl::StatusOr<std::shared_ptr<void>> MapSegment(const Rendezvous& rendezvous,
                                                 size_t size);

// For each rank, the lowest rank that it can share a segment with. Ranks with
// equal labels find out by trying; others never share.
absl::StatusOr<std::vector<int>> FindHosts(const Rendezvous& rendezvous,
                                           std::string_view label);

}  // namespace weft::shm

#endif  // WEFT_PROCESS_GROUP_SHM_SEGMENT_H_
