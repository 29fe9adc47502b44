// What a transport implements to carry a ProcessGroup.
//
// Three methods do the work: Transfer, Listen and Abort. Every collective has a
// default algorithm on Transfer, and a backend overrides those it does better.
//
// A backend validates nothing and has no deadlines. The group has checked the
// arguments and that the ranks agree, and calls Abort when time is up. Every
// method blocks until it is done or aborted, and once it returns, with or
// without an error, nothing touches its buffers any more. After an error the
// backend is only aborted and destroyed.
//
// Collectives are called one at a time. Listen, one thread that sends letters
// and chunks, and Abort run alongside them.

#ifndef WEFT_PROCESS_GROUP_BACKEND_H_
#define WEFT_PROCESS_GROUP_BACKEND_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/process_group/algorithms/short_calls.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/collectives.h"
#include "weft/tensor/reduce.h"

namespace weft {

// Channels are independent: a message on one never waits for another's.
enum class Channel : uint8_t {
  kCollective,
  kControl,  // Short messages that nobody asked for, received by Listen.
  kChunk,    // The payloads of sends, each announced by a letter.
};
inline constexpr int kChannels = 3;

inline constexpr size_t kMaxControlSize = 4096;

// A refusal's reason goes inline with its descriptor, whatever the inline
// limit.
inline constexpr size_t kMaxReasonSize = 1024;

class DeviceBackend;
class FlightRecorder;

class Backend : public Collectives {
 public:
  // `letter` may be followed by bytes of no meaning.
  using LetterHandler = absl::FunctionRef<absl::Status(int peer, Bytes letter)>;

  Backend(int rank, int size);
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  ~Backend() override;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // For people: "shm", "heter(shm, gloo)".
  virtual std::string name() const = 0;

  // Runs a batch of sends and receives, none of them to this rank. Messages
  // match in order for each peer and channel, and empty ones are skipped. A
  // message may be shorter than its receive, but never longer.
  //
  // A batch may send its messages in any order, so a peer must not make its
  // receive of one depend on the arrival of another.
  virtual absl::Status Transfer(Channel channel,
                                absl::Span<const Outgoing> sends,
                                absl::Span<const Incoming> receives) = 0;

  // Hands each letter from any peer to `handler`, in order for each peer, until
  // Abort or an error. The handler may receive a chunk from that peer. It may
  // run on several threads at once, for different peers.
  virtual absl::Status Listen(LetterHandler handler) = 0;

  // Makes every call that is blocked, now or later, fail. Peers are not told.
  // Does not block, and may be called from any thread, more than once.
  virtual void Abort() = 0;

  // Called before a healthy group leaves. Waits until what this rank has sent
  // will arrive without it, but needs no call from a peer's program.
  virtual void Flush(Deadline /*deadline*/) {}

  // Says that `peer` has left, so that Flush need not wait for it. Does not
  // block, and may be called from any thread.
  virtual void OnPeerLeft(int /*peer*/) {}

  // Offers the group's flight recorder, before any call, to a backend whose
  // collectives have steps worth seeing in a trace. It lasts as long as calls
  // are made.
  virtual void RecordSteps(FlightRecorder& /*recorder*/) {}

  // How many bytes of collective messages to one peer can be sent before their
  // receives are posted. Algorithms run this far ahead to hide a long round
  // trip. It is the same on every rank.
  virtual size_t send_window() const { return 0; }

  // The most data that goes inline in ExchangeHeaders. It is the same on every
  // rank.
  virtual size_t inline_limit() const;

  // The size of the longest call header, with data or with a reason, once
  // encoded.
  size_t header_room() const;

  // Starts a collective: gives every rank's call header to every rank. The
  // peers' payloads are copies, valid until the next collective call. This
  // rank's may be the very one that it passed.
  virtual absl::Status ExchangeHeaders(const CallHeader& mine,
                                       absl::Span<CallHeader> all);

  // Combines one local input for each rank, exactly as the reductions below
  // would. This finishes a reduction whose inputs rode with the descriptors.
  virtual void Fold(const Reduction& reduction,
                    absl::Span<const void* const> inputs, void* out,
                    size_t count);

  absl::Status Copy(Bytes from, std::byte* to) final;
  absl::Status Broadcast(MutableBytes data, int root) override;
  absl::Status AllGather(Bytes in, absl::Span<const MutableBytes> out) override;
  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out,
                        size_t longest) override;
  absl::Status Exchange(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override;
  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction) override;
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override;

  // ReduceTo on pieces as if they lay end to end, so a peer may call either.
  // Input i and output i have one size. By default they are copied together.
  virtual absl::Status ReduceJoined(int root, absl::Span<const Bytes> in,
                                    absl::Span<const MutableBytes> out,
                                    const Reduction& reduction);

  // What carries an accelerator's memory. Without one, the group stages it.
  DeviceBackend* device_backend() const { return device_backend_.get(); }
  void Attach(std::unique_ptr<DeviceBackend> device_backend);

  // Abort, for the device backend too.
  void AbortAll();

 protected:
  size_t step_size() const { return StepSize(size_); }

  // The default AllToAll for long pieces, which forwards none.
  absl::Status PairwiseAllToAll(absl::Span<const Bytes> in,
                                absl::Span<const MutableBytes> out,
                                size_t longest);

 private:
  // Runs, and empties, the batch in `sends_` and `receives_`.
  absl::Status RunBatch();

  const int rank_;
  const int size_;
  ShortCalls short_calls_{*this, rank_, size_};
  std::unique_ptr<DeviceBackend> device_backend_;

  // Kept between calls, so that the default algorithms stop allocating.
  Scratch scratch_;
  Scratch joined_;
  std::vector<Outgoing> sends_;
  std::vector<Incoming> receives_;
  std::vector<const void*> inputs_;
};

// What a backend's blocked calls return after Abort.
inline absl::Status BackendAborted() {
  return absl::AbortedError("the backend was aborted");
}

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_BACKEND_H_
