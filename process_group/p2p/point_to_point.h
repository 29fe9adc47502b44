// Sends and receives, built once on the frames of any transport.
//
//   sender                          receiver
//   offer: tag, dtype, count   ->   waits for a receive, and checks that it
//   fits
//                              <-   accept, with the bytes that it has room for
//   data, data, ...            ->   straight into the tensor
//
// A small message is eager: its data starts in the offer, and needs no accept.
// The receiver keeps a copy if its receive is not posted yet, so a sender has
// only so much credit for these, which comes back as they are received. With
// none left, a small message goes like a large one.
//
// So a rank can always take every frame that arrives, and no peer, tag or group
// holds up another. Nothing here waits, or has a thread: the engine calls it.

#ifndef WEFT_PROCESS_GROUP_P2P_POINT_TO_POINT_H_
#define WEFT_PROCESS_GROUP_P2P_POINT_TO_POINT_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/process_group/call_options.h"
#include "weft/process_group/core/group_parts.h"
#include "weft/process_group/p2p/match_queue.h"
#include "weft/process_group/p2p/router.h"
#include "weft/process_group/work.h"

namespace weft {

// Thread-safe.
class PointToPoint final : public Port {
 public:
  // The kinds of frame. `id` is the sender's name for a message.
  enum Kind : uint8_t {
    kOffer,   // `value` elements of `dtype`, with `tag`.
    kAccept,  // The first `value` bytes may come.
    kData,
    kCredit,  // `value` more bytes of eager messages may come.
    // For the two ends of a message on accelerators: see device_message.h.
    kSignalToSender,
    kSignalToReceiver,
  };
  enum Flag : uint8_t { kEager = 1, kDirect = 2 };

  // The longest message that can be done before its receive is posted.
  static constexpr size_t kEagerLimit = 64 << 10;

  PointToPoint(const GroupParts& group, uint64_t id,
               absl::Span<const Route> routes);
  ~PointToPoint();

  // Starts a batch. Its work is done when all of its messages are. If `wait`,
  // that is so on return.
  Work Post(absl::Span<const Message> sends, absl::Span<const Message> receives,
            Stream* stream, absl::Duration timeout, bool wait);
  // The same for one message, which is quicker.
  Work PostSend(const Tensor& tensor, int peer, int tag, Stream* stream,
                absl::Duration timeout, bool wait);
  Work PostReceive(const Tensor& tensor, int peer, int tag, Stream* stream,
                   absl::Duration timeout, bool wait);

  // Whether Leave would find no message to wait for.
  bool idle();

  // Cancels the receives that nothing has matched, and waits for the rest.
  // Returns the counts for each rank, which are then final.
  std::vector<MessageCounts> Leave();

  // Waits until the transports need this rank no more for what it has sent to
  // the ranks that are still there. Returns false at the deadline.
  bool Flush(Deadline deadline);

  // Fails whatever still needs `rank`, once its last offer has arrived.
  void OnFarewell(int rank, MessageCounts messages);

  // Returns the late message whose deadline is first, if there is one, and sets
  // the alarm for those that are not late.
  std::optional<LateCall> FindLate();

  // The oldest few of the messages that a thread is blocked on.
  std::vector<Waiting> waiting();

 private:
  struct Operation;
  struct Batch;
  struct AsyncBatch;
  struct Peer;
  class DeviceSteps;

  // Posting, in point_to_point.cc.
  bool IsUsual(const Tensor& tensor, int peer) const;
  bool SendAtOnce(const Tensor& tensor, int rank, int tag);
  absl::Status Prepare(Operation& operation, Stream* stream,
                       absl::Duration timeout) const;
  absl::Status Start(Batch& batch, absl::Duration timeout);
  Work Await(Batch& batch);
  void StartSend(Operation& send) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void StartReceive(Operation& receive)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void Finish(Operation& operation, const absl::Status& status)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void FailAll() ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void CheckPeerPresent(const Operation& operation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void NoteIfGone(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void RefuseOffer(const Operation& offer);

  // The protocol, in protocol.cc.
  absl::Status OnFrame(const Frame& frame, Bytes payload) override;
  bool Advance() override;
  void OnError(const absl::Status& error) override;
  bool OnLoss(int rank) override;
  inline Peer& PeerOf(int rank) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void Activate(Peer& peer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void Reply(Peer& peer, const Frame& frame)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void Resume(Operation& send) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  // Returns whether the peer has more to be sent, which only lacks room.
  bool Push(Peer& peer) ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  // Sends an eager message's frames while there is room. Returns whether that
  // was all of them.
  bool PushEager(Peer& peer, Operation& send)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  absl::Status OnOffer(Peer& peer, const Frame& frame, Bytes payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  // Returns whether they fit. If not, the group has failed.
  bool Match(Operation& receive, Peer& peer, const Frame& offer)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void Fill(Peer& peer, Operation& receive, Bytes payload)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);
  void StartOnDevice(Operation& operation)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(router_.mutex);

  const GroupParts group_;
  const int size_;
  const size_t credit_;  // Of each sender, at first.

  // Those with unfinished messages, in a list, newest first.
  Batch* batches_ ABSL_GUARDED_BY(router_.mutex) = nullptr;
  MatchQueue<Operation*> receives_ ABSL_GUARDED_BY(router_.mutex);
  // Each as a receive of its own that has no batch.
  MatchQueue<std::unique_ptr<Operation>> offers_ ABSL_GUARDED_BY(router_.mutex);
  // For each rank, from its first use.
  std::vector<std::unique_ptr<Peer>> peers_ ABSL_GUARDED_BY(router_.mutex);
  std::vector<Peer*> active_ ABSL_GUARDED_BY(router_.mutex);
  // How many messages each rank sent to this one, once it has left; else -1.
  std::vector<int64_t> last_offers_ ABSL_GUARDED_BY(router_.mutex);
  std::vector<int> gone_ ABSL_GUARDED_BY(router_.mutex);  // With none to come.
  bool leaving_ ABSL_GUARDED_BY(router_.mutex) = false;
  // The async batches, and the tasks on devices, that may still use this.
  std::atomic<int> unsettled_ = 0;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_POINT_TO_POINT_H_
