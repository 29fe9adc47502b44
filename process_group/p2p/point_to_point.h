// Sends and receives, built once for every backend out of letters and chunks.
//
//   sender                                     receiver
//   offer: tag, dtype, count, small payload -> waits for a matching receive
//                                           <- accept, if dtype and count fit
//   chunk, chunk, ...                     -> straight into the tensor
//
// A listener thread takes letters as they come and never waits for the program
// or sends anything itself, so a letter is always delivered promptly. That is
// why one sender thread can serve all peers and tags without any of them
// holding up another, and why backends need to know nothing of tags.
//
// For a tensor on an accelerator, a third thread holds back the acceptance, or
// the chunks, until the caller's stream has reached the call. If the vendor's
// library may carry it, two more letters come before the chunks:
//
//   reserve, once it has its own            -> tries to reserve its device
//                                           <- reserved, or not
//
// The sender tries again for about as long as staging would take.

#ifndef WEFT_PROCESS_GROUP_P2P_POINT_TO_POINT_H_
#define WEFT_PROCESS_GROUP_P2P_POINT_TO_POINT_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/alarm.h"
#include "weft/base/thread.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/call_options.h"
#include "weft/process_group/core/error_state.h"
#include "weft/process_group/core/flight_recorder.h"
#include "weft/process_group/device_backend.h"
#include "weft/process_group/p2p/match_queue.h"
#include "weft/process_group/work.h"

namespace weft {

// Thread-safe. Abort the backend before destroying it: that ends the listener.
class PointToPoint {
 public:
  PointToPoint(Backend& backend, ErrorState& errors, FlightRecorder& recorder,
               Alarm& alarm, SerialExecutor& callbacks, SerialExecutor& reaper);

  absl::Status Start();

  // Starts a batch. Its work is done when all of its messages are.
  Work Post(absl::Span<const Message> sends, absl::Span<const Message> receives,
            Stream* stream, absl::Duration timeout);

  // Whether Close would find no message to wait for.
  bool idle();

  // Cancels the receives that nothing has matched, and waits for the rest.
  // Returns the number of letters sent to each rank, which is then final.
  std::vector<int64_t> Close(absl::Duration timeout);

  // Fails whatever still needs `rank` once its last letter has arrived.
  void OnFarewell(int rank, int64_t letters);

  // Returns the late message whose deadline is first, if there is one, and sets
  // the alarm for those that are not late.
  std::optional<LateCall> FindLate();

  // The oldest few of the messages that a thread is blocked on.
  std::vector<Waiting> waiting();

 private:
  using Id = uint64_t;

  struct Letter {
    enum Kind : uint8_t { kOffer, kAccept, kChunk, kReserve, kReserved };
    Kind kind = kOffer;
    DType dtype = DType::kUint8;
    uint8_t is_inline = 0;  // The payload follows this offer.
    uint8_t direct = 0;  // See chunks.h. An offer speaks for the sender alone.
    int32_t tag = 0;
    int64_t count = 0;
    Id send = 0;     // The sender's name for the message.
    Id receive = 0;  // The receiver's, once it has one.
  };

  struct Batch {
    Completion completion;
    size_t unfinished = 0;
    absl::Status status;
    int source = -1;
    std::chrono::nanoseconds timeout;
    Deadline deadline;
  };

  struct Pending {
    std::string Label() const;
    bool IsInline() const;

    Message message;  // A receive's peer is the sender once it is matched.
    bool is_send = false;
    std::shared_ptr<Event> ready;  // Null if its memory is ready now.
    bool matched = false;
    bool direct = false;  // Whether this end has said that it can be.
    DeviceBackend::Reservation reservation;
    size_t failed_reservations = 0;
    size_t received = 0;
    int64_t entry = 0;  // In the flight recorder.
    std::shared_ptr<Batch> batch;
  };

  struct Offer {
    int peer = 0;
    Letter letter;
    std::vector<std::byte> payload;
  };

  struct Peer {
    int64_t letters_sent = 0;
    int64_t letters_received = 0;
    std::optional<int64_t> last_letter;  // Known from its farewell.
    bool gone = false;
  };

  // Checks the messages, and notes where their streams are. Receives go first,
  // so that a send to this rank finds its own.
  absl::StatusOr<std::vector<Pending>> Prepare(
      absl::Span<const Message> sends, absl::Span<const Message> receives,
      Stream* stream, absl::Duration timeout) const;
  absl::Status Prepare(Pending& pending, Stream* stream,
                       absl::Duration timeout) const;

  // These run on the listener, without the lock.
  void Listen();
  absl::Status Read(int peer, Bytes bytes);
  absl::Status TakeChunk(int peer, const Letter& letter);

  // These need the lock.
  void StartSend(Id id);
  void StartReceive(Id id);
  void OnOffer(int peer, const Letter& letter, Bytes payload);
  void Match(Id id, int peer, const Letter& letter, Bytes payload);
  absl::Status OnAccept(int peer, const Letter& letter);
  absl::Status OnReserve(int peer, Letter letter);
  absl::Status OnReserved(int peer, const Letter& letter);
  // Null unless it is a message to or from `peer`, as `is_send` says.
  Pending* Find(Id id, bool is_send, int peer);
  // Once the acceptance in `letter` has come, and the data is ready.
  void StartChunks(int peer, Letter letter);
  // Starts them again after a pause, or stages them.
  void OnNoReservation(int peer, const Letter& letter);
  void SendChunks(int peer, Letter letter, size_t sent);
  // These run `then` on the porter, without the lock.
  void PostToPorter(absl::AnyInvocable<absl::Status()> then);
  void WhenReady(std::shared_ptr<Event> ready,
                 absl::AnyInvocable<absl::Status()> then);
  void Send(int peer, const Letter& letter, Bytes payload,
            absl::AnyInvocable<absl::Status()> then = nullptr);
  void Finish(Id id, const absl::Status& status);
  void NoteIfGone(int peer);
  void CheckPeerPresent(const Pending& pending);
  void RefuseOffer(int peer, const Letter& letter);

  Backend& backend_;
  ErrorState& errors_;
  FlightRecorder& recorder_;
  Alarm& alarm_;
  SerialExecutor& callbacks_;
  SerialExecutor& reaper_;

  std::mutex mutex_;
  std::condition_variable settled_;
  Id next_id_ = 0;
  std::map<Id, Pending> pending_;
  MatchQueue<Id> receives_;
  MatchQueue<Offer> offers_;
  std::vector<Peer> peers_;
  int peers_gone_ = 0;
  int errands_ = 0;  // Queued or running, on the sender or the porter.
  enum { kOpen, kClosing, kClosed } state_ = kOpen;

  Scratch envelope_;  // The sender thread's.
  SerialExecutor sender_{"weft-sender"};
  SerialExecutor porter_{"weft-porter"};
  std::jthread listener_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_P2P_POINT_TO_POINT_H_
