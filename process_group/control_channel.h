// A group's line to its other members that does not run through the backend,
// and so still works when the backend is stuck. A Job provides one over the
// store. Without one, a group can only time out, and cannot say why.

#ifndef WEFT_PROCESS_GROUP_CONTROL_CHANNEL_H_
#define WEFT_PROCESS_GROUP_CONTROL_CHANNEL_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/process_group/call_header.h"

namespace weft {

// How long news of a death may lag behind its symptoms, in a small job.
inline constexpr absl::Duration kNewsDelay = absl::Seconds(2);

// How long a live rank may take to answer the progress query.
inline constexpr absl::Duration kAnswerTime = absl::Seconds(2);

// Completes a sentence about one that does not.
inline constexpr std::string_view kSilent =
    "does not respond: it is stopped or cut off";

// How far a rank has come. Sequence numbers start at 1.
struct Progress {
  static auto Fields(auto& self) {
    return std::tie(self.started, self.finished, self.last_finished);
  }

  int64_t started = 0;
  int64_t finished = 0;
  Collective last_finished = Collective::kBarrier;
  bool has_left = false;
};

// A call that has not finished.
struct Waiting {
  static auto Fields(auto& self) {
    return std::tie(self.operation, self.sequence, self.peer, self.duration);
  }

  std::string operation;
  int64_t sequence = 0;  // Of a collective; 0 for a send or a receive.
  int peer = -1;         // Of a send or a receive; negative for any.
  absl::Duration duration;
};

// The sends between a member that leaves and one other.
struct MessageCounts {
  int64_t sent = 0;      // By the one that leaves.
  int64_t received = 0;  // By it.
};

// The members that are left to go on together.
struct Survivors {
  std::vector<int> ranks;
  bool all_ready = false;
  bool dropped_some = false;  // Which were still running.
};

// Thread-safe. Only AgreeOnSurvivors blocks.
class ControlChannel {
 public:
  // By rank. A member that has not answered has no value.
  using Answers = std::vector<std::optional<Progress>>;

  // The group's end. Its methods are called one at a time.
  class Client {
   public:
    // A member died or failed, or the line itself was lost.
    virtual void OnFailure(const absl::Status& cause) = 0;

    // A member has left, after that many collectives, and messages with this
    // rank. Some that it sent may still be on their way.
    virtual void OnFarewell(int rank, int64_t collectives,
                            MessageCounts messages) = 0;

    virtual Progress progress() = 0;
    virtual std::vector<Waiting> waiting() = 0;

   protected:
    ~Client() = default;
  };

  virtual ~ControlChannel() = default;

  // How long a rank that sees a symptom waits to hear of the cause.
  virtual absl::Duration news_delay() const { return kNewsDelay; }

  // Tells `client` what has happened so far and what happens next. Null
  // detaches, once any call on the client has returned.
  virtual void Attach(Client* client) = 0;

  // Tells the other members that this one has failed. `leaver` is the member
  // whose leaving or abort is the cause, if it is.
  virtual void ReportFailure(const absl::Status& cause,
                             std::optional<int> leaver) = 0;

  // Tells them that it has left. `messages` has counts for each rank.
  virtual void SayFarewell(int64_t collectives,
                           absl::Span<const MessageCounts> messages) = 0;

  // Asks each member how far it has come, unless one has asked after `since`.
  virtual void QueryProgress(Deadline since) = 0;

  // The same, and gives the answers. It gives nothing while more may come,
  // which is until about kAnswerTime after the asking, so call it again soon.
  virtual std::optional<absl::StatusOr<Answers>> PollProgress(
      Deadline since) = 0;

  // Waits until each member has made this call or is gone, and gives them all
  // the same answer. It works on a failed group, any number of times. After
  // `timeout`, the others are left out if `drop_absent`, and else it fails.
  virtual absl::StatusOr<Survivors> AgreeOnSurvivors(bool ready,
                                                     absl::Duration timeout,
                                                     bool drop_absent) = 0;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CONTROL_CHANNEL_H_
