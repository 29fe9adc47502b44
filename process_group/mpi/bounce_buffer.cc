#include "weft/process_group/mpi/bounce_buffer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/process_group/mpi/environment.h"

namespace weft::mpi {

BounceBuffer::~BounceBuffer() {
  if (std::ranges::any_of(batches_, [](auto& each) { return !each.empty(); })) {
    Abandon(std::move(memory_));
  }
}

// Within a host, MPI has the kernel copy a message out of the sender's memory,
// which first looks up and pins each page. A huge page makes that one step.
absl::StatusOr<MutableBytes> BounceBuffer::Get(size_t size) {
  constexpr size_t kHugePage = 2 << 20;
  if (kPageSkew + size > capacity_) {
    const size_t capacity =
        (kPageSkew + size + kHugePage - 1) / kHugePage * kHugePage;
    void* const memory = std::aligned_alloc(kHugePage, capacity);
    if (memory == nullptr) {
      return absl::ResourceExhaustedError(
          absl::StrCat("cannot allocate ", capacity, " bytes for MPI"));
    }
    madvise(memory, capacity, MADV_HUGEPAGE);
    memory_.reset(memory, std::free);
    capacity_ = capacity;
  }
  return MutableBytes(static_cast<std::byte*>(memory_.get()) + kPageSkew, size);
}

void BounceBuffer::Send(int batch, const Outgoing& message) {
  if (message.data.empty() || !status_.ok()) return;
  Posted& posted = batches_[batch].emplace_back();
  status_ = Check(
      MPI_Isend(message.data.data(), static_cast<int>(message.data.size()),
                MPI_BYTE, message.peer, tag_, comm_, &posted.request),
      "MPI_Isend");
}

void BounceBuffer::Receive(int batch, const Incoming& message) {
  if (message.data.empty() || !status_.ok()) return;
  Posted& posted = batches_[batch].emplace_back(Posted{.is_receive = true});
  status_ = Check(
      MPI_Irecv(message.data.data(), static_cast<int>(message.data.size()),
                MPI_BYTE, message.peer, tag_, comm_, &posted.request),
      "MPI_Irecv");
}

absl::Status BounceBuffer::Wait(int batch) {
  std::vector<Posted>& posted = batches_[batch];
  Poll([&] {
    if (aborted_) status_.Update(BackendAborted());
    while (status_.ok() && !posted.empty()) {
      int done = 0;
      status_ =
          Check(MPI_Test(&posted.back().request, &done, MPI_STATUS_IGNORE),
                "MPI_Test");
      if (!done) break;
      posted.pop_back();
    }
    return !status_.ok() || posted.empty();
  });
  return status_;
}

void BounceBuffer::CancelReceives() {
  for (std::vector<Posted>& batch : batches_) {
    for (Posted& posted : batch) {
      if (posted.is_receive) CancelReceive(posted.request);
    }
    std::erase_if(batch, [](const Posted& posted) {
      return posted.request == MPI_REQUEST_NULL;
    });
  }
}

}  // namespace weft::mpi
