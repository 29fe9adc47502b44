#include "weft/process_group/mpi/bounce_buffer.h"

#include <utility>

#include "weft/process_group/mpi/environment.h"

namespace weft::mpi {
namespace {

// A short message takes less time to come than a round of the engine does.
constexpr int kTestsBeforeWaiting = 16;

}  // namespace

BounceBuffer::~BounceBuffer() {
  bool in_use = false;
  for (std::vector<Posted>& batch : batches_) {
    for (auto& [request, is_receive] : batch) {
      // A receive that a send has matched cannot be cancelled.
      if (is_receive && request != MPI_REQUEST_NULL) MPI_Cancel(&request);
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      in_use |= done == 0;
    }
  }
  if (in_use) Abandon(std::move(memory_));
}

void BounceBuffer::Send(int batch, const Outgoing& message) {
  if (message.data.empty() || !status_.ok()) return;
  Posted& posted = batches_[batch].emplace_back();
  status_ = Check(
      MPI_Isend(message.data.data(), static_cast<int>(message.data.size()),
                MPI_BYTE, message.peer, kMessageTag, comm_, &posted.request),
      "MPI_Isend");
}

void BounceBuffer::Receive(int batch, const Incoming& message) {
  if (message.data.empty() || !status_.ok()) return;
  Posted& posted = batches_[batch].emplace_back(Posted{.is_receive = true});
  status_ = Check(
      MPI_Irecv(message.data.data(), static_cast<int>(message.data.size()),
                MPI_BYTE, message.peer, kMessageTag, comm_, &posted.request),
      "MPI_Irecv");
}

absl::Status BounceBuffer::Wait(int batch) {
  std::vector<Posted>& posted = batches_[batch];
  const auto ended = [&] {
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
  };
  for (int test = 0; test < kTestsBeforeWaiting && !ended(); ++test) continue;
  // Even if it has ended, so that a long call gives other tasks their turn.
  engine_.Await(ended, {.polled = true});
  return status_;
}

absl::Status BounceBuffer::Run(std::string_view call,
                               absl::FunctionRef<int(MPI_Request*)> start) {
  status_.Update(Check(start(&batches_[0].emplace_back().request), call));
  return Wait(0);
}

}  // namespace weft::mpi
