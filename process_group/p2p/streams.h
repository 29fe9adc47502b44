// The messages of a group's collectives. They need no matching, since each pair
// of ranks sends and receives them in one order.
//
// A sender may run a window ahead of its receiver, which keeps what it has not
// asked for yet, and returns credit as it consumes. So a rank can always take
// frames off its transports, no group or peer holds up another, and a long
// round trip need not idle the link.

#ifndef WEFT_PROCESS_GROUP_P2P_STREAMS_H_
#define WEFT_PROCESS_GROUP_P2P_STREAMS_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/process_group/collectives.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/p2p/router.h"

namespace weft {

// Thread-safe, but batches that run at once must have no peer in common.
class Streams final : public Port {
 public:
  // The value of a data frame is what is left of its message, itself included.
  enum Kind : uint8_t { kData, kCredit };

  Streams(Engine& engine, uint64_t group, int rank,
          absl::Span<const Route> routes);
  ~Streams();

  // As Backend::Transfer. The messages' peers are indices into `ranks`.
  absl::Status Transfer(absl::Span<const int> ranks,
                        absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives);

  // Fails every Transfer, now or later. It takes no lock.
  void Abort();

 private:
  struct Flow;
  struct Piece;

  absl::Status OnFrame(const Frame& frame, Bytes payload) override;
  std::byte* PlaceFor(const Frame& frame, size_t size) override;
  bool Advance() override;
  void OnError(const absl::Status& error) override;
  bool OnLoss(int rank) override;

  absl::Status Post(absl::Span<const int> ranks,
                    absl::Span<const Outgoing> sends,
                    absl::Span<const Incoming> receives,
                    std::atomic<size_t>& unfinished)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  Flow& FlowOf(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  // Copies a frame's payload into the flow's oldest receive.
  void Keep(Flow& flow, uint64_t left, Bytes payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  absl::Status Consume(Flow& flow, uint64_t left, Bytes payload,
                       bool ends_frame)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  // Returns whether the flow has more to send, and only lacks room.
  bool Push(Flow& flow) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void Activate(Flow& flow) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);

  Engine& engine_;
  std::atomic<bool> stopped_ = false;
  absl::Status error_ ABSL_GUARDED_BY(router_.mutex);
  // For each rank, from its first use.
  std::vector<std::unique_ptr<Flow>> flows_ ABSL_GUARDED_BY(router_.mutex);
  std::vector<Flow*> active_ ABSL_GUARDED_BY(router_.mutex);
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_STREAMS_H_
