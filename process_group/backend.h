// What carries one ProcessGroup: the way to each of its ranks, and its
// collectives.
//
// A transport is all that it needs, since every collective has a default
// algorithm:
//
//   auto backend = std::make_unique<Backend>(transport, rank, peers);
//
// Derive from it only to do whole collectives better, as shared memory and MPI
// do. A backend validates nothing and has no deadlines: the group has checked
// the arguments and that the ranks agree, and calls Abort when time is up.
//
// Collectives are called one at a time. Each returns when it is done or
// aborted, and after that nothing touches its buffers. It waits only in
// Transfer or in the engine's Await, unless blocks() says otherwise. After an
// error the backend is only aborted and destroyed.

#ifndef WEFT_PROCESS_GROUP_BACKEND_H_
#define WEFT_PROCESS_GROUP_BACKEND_H_

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/base/deadline.h"
#include "weft/process_group/bytes.h"
#include "weft/process_group/call_header.h"
#include "weft/process_group/collectives.h"
#include "weft/process_group/transport.h"

namespace weft {

// A refusal's reason goes inline with its header, whatever the inline limit.
inline constexpr size_t kMaxReasonSize = 1024;

class Algorithms;
class DeviceBackend;
class Engine;
class FlightRecorder;
class Streams;

// What a group lends its backend, for as long as that lives.
struct GroupContext {
  Engine* engine = nullptr;
  Streams* streams = nullptr;
  FlightRecorder* recorder = nullptr;
};

class Backend : public Collectives {
 public:
  // `peers` has the transport's number for each rank, this one included.
  Backend(std::shared_ptr<Transport> transport, int rank,
          std::vector<int> peers);
  // Without a transport: for a group of one, or to override Transfer.
  Backend(int rank, int size);
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  ~Backend() override;

  int rank() const { return rank_; }
  int size() const { return size_; }

  // For people: "shm", "heter(shm, gloo)".
  virtual std::string name() const;

  // The way to another rank. Sends and receives take it.
  virtual Route RouteTo(int peer) const;

  // Called once, before any call. `ranks` has the group's number for each of
  // this backend's ranks. An override calls this one too.
  virtual void Bind(const GroupContext& context, absl::Span<const int> ranks);

  // Runs a batch of a collective's sends and receives, none of them to this
  // rank. Messages match in order for each peer, and empty ones are skipped. A
  // message may be shorter than its receive, but never longer.
  //
  // A batch may send its messages in any order, so a peer must not make its
  // receive of one depend on the arrival of another.
  virtual absl::Status Transfer(absl::Span<const Outgoing> sends,
                                absl::Span<const Incoming> receives);

  // Whether its collectives hold their thread while they wait. Async ones then
  // borrow a thread from the job's pool.
  virtual bool blocks() const { return false; }

  // Ends the waits of an override, now or later. Peers are not told. Does not
  // block, and may be called from any thread, more than once.
  virtual void Abort() {}

  // Called before a healthy group leaves. Waits until what an override has sent
  // will arrive without this rank, but needs no call from a peer's program.
  virtual void Flush(Deadline /*deadline*/) {}

  // Says that `peer` has left, so that Flush need not wait for it. Does not
  // block, and may be called from any thread.
  virtual void OnPeerLeft(int /*peer*/) {}

  // How many bytes to `peer` can be sent before their receives are posted.
  // Algorithms run this far ahead to hide a long round trip.
  size_t send_window(int peer) const {
    return transport_ ? transport_->window(peers_[static_cast<size_t>(peer)])
                      : 0;
  }

  // The most data that goes inline with a call's header. It is the same on
  // every rank.
  virtual size_t inline_limit() const;

  // The size of the longest header, with data or with a reason, once encoded.
  size_t header_room() const;

  // Starts a collective: gives every rank's header to every rank. The peers'
  // payloads are copies, valid until the next collective call. This rank's may
  // be the very one that it passed.
  virtual absl::Status ExchangeHeaders(const CallHeader& mine,
                                       absl::Span<CallHeader> all);

  // Called around a collective whose data does not go inline, from before its
  // headers until it has ended. In between, a backend may hold buffers that
  // belong to the job.
  virtual void BeginData() {}
  virtual void EndData() {}

  // Combines one local input for each rank, exactly as the reductions below
  // would. This finishes a reduction whose inputs came inline.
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

  // Abort, for Transfer and the device backend too.
  void AbortAll();

 protected:
  // From Bind on.
  Engine& engine() const { return *context_.engine; }

  Algorithms& algorithms() { return *algorithms_; }
  size_t step_size() const { return StepSize(size_); }

 private:
  const int rank_;
  const int size_;
  std::shared_ptr<Transport> transport_;
  std::vector<int> peers_;
  GroupContext context_;
  std::vector<int> group_ranks_;
  const std::unique_ptr<Algorithms> algorithms_;
  std::unique_ptr<DeviceBackend> device_backend_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_BACKEND_H_
