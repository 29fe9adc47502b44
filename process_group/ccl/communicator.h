// One device's place in a vendor library's communicator, with a stream of its
// own. A CommRegistry makes them, and so does a Job for its groups.
//
// To call the library yourself:
//
//   WEFT_RETURN_IF_ERROR(comm->OrderAfter(compute));
//   ncclAllReduce(..., ncclComm_t(comm->native_handle()),
//                 cudaStream_t(comm->stream().native_handle()));
//   WEFT_RETURN_IF_ERROR(comm->OrderBefore(compute));
//
// Nothing here checks that the ranks agree. A ProcessGroup does.

#ifndef WEFT_PROCESS_GROUP_CCL_COMMUNICATOR_H_
#define WEFT_PROCESS_GROUP_CCL_COMMUNICATOR_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "weft/base/mutex.h"
#include "weft/process_group/ccl/confirmation.h"
#include "weft/process_group/ccl/detached_call.h"
#include "weft/process_group/ccl/library.h"
#include "weft/process_group/device_backend.h"
#include "weft/tensor/device.h"

namespace weft::ccl {

// Whether a communicator frees a handle that was made elsewhere.
enum class Ownership : uint8_t {
  kTake,
  kBorrow,  // It is never destroyed or aborted, and must outlive its users.
};

// Thread-safe.
class Communicator final {
 public:
  using Body = Launcher::Body;

  static constexpr int kNoRing = -1;

  // How long leaving waits for a library, which may wait for the peers.
  static constexpr absl::Duration kGrace = absl::Seconds(2);

  // Joins the communicator `id` of `size` ranks, with `devices` as the ranks
  // from `first_rank` on. Gives up after `timeout` or on `stop`.
  static absl::StatusOr<std::vector<std::shared_ptr<Communicator>>> Connect(
      const std::shared_ptr<Library>& library, std::string_view id,
      int first_rank, int size, absl::Span<Device* const> devices,
      absl::Duration timeout, const std::stop_token& stop = {});

  static absl::StatusOr<std::shared_ptr<Communicator>> Adopt(
      std::shared_ptr<Library> library, void* handle, Device& device,
      Ownership ownership, absl::Duration timeout);

  // Waits for what is queued, up to the timeout, and frees the handle.
  ~Communicator();

  int ring_id() const { return ring_id_; }
  int rank() const { return seat_.rank; }
  int size() const { return seat_.size; }
  Device& device() const { return stream_->device(); }
  Stream& stream() const { return *stream_; }
  Library& library() const { return *library_; }

  // An ncclComm_t, say. Null once it has been aborted or closed.
  void* native_handle() const;

  // The latest point of a caller's stream that this waited for, and the end of
  // the latest communication. Neither is ever null.
  std::shared_ptr<Event> compute_event() const;
  std::shared_ptr<Event> comm_event() const;

  // Holds back stream() until `compute` has come this far, and the reverse.
  absl::Status OrderAfter(Stream& compute);
  absl::Status OrderBefore(Stream& compute);

  // As Launcher's, but a failure leaves garbage where the results would be.
  absl::StatusOr<std::shared_ptr<Event>> Launch(Stream* stream,
                                                std::shared_ptr<Event> ready,
                                                Body body);

  // As Launcher's, if CanConfirm(). Every rank must launch the call this way.
  absl::StatusOr<std::shared_ptr<Event>> LaunchConfirmed(
      Stream* stream, std::shared_ptr<Event> ready, Body body,
      Stream::Ranges results);
  bool CanConfirm() const {
    return traits_.has_abort && device().CanPoisonUnless();
  }

  // Polls for the library's errors meanwhile, and aborts on one. The second
  // form also aborts after `timeout`.
  absl::Status Await(Event& end);
  absl::Status Await(Event& end, absl::Duration timeout);

  // Ends what is queued. Every later call fails with the first cause. For a
  // library with no abort of its own this stops stream(), and another stream
  // that was ordered behind it may then never go on.
  void Abort(const absl::Status& cause) { End(cause); }

  // Frees the handle of an idle communicator, in the background.
  std::optional<DetachedCall> Close();

 private:
  friend class CommRegistry;

  Communicator(std::shared_ptr<Library> library, Ownership ownership,
               absl::Duration timeout, std::unique_ptr<Stream> stream)
      : library_(std::move(library)),
        traits_(library_->traits()),
        ownership_(ownership),
        timeout_(timeout),
        stream_(std::move(stream)) {}

  // Abort. Returns whether it stopped the stream, whose events are then lost.
  bool End(const absl::Status& cause);

  // For a library that is not reentrant, waits until no other communicator is
  // queuing on the device, or until this one is aborted.
  using DeviceLock = std::unique_lock<std::timed_mutex>;
  absl::StatusOr<DeviceLock> LockDevice();

  // Launch, for a stream that the library may be given. With `results`, it is
  // confirmed.
  absl::StatusOr<std::shared_ptr<Event>> LaunchOn(
      Stream& stream, std::shared_ptr<Event> ready, Body body,
      std::optional<Stream::Ranges> results = std::nullopt);

  // Makes `stream` wait for the latest communication.
  absl::Status FollowLast(Stream& stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(launch_mutex_);
  absl::StatusOr<std::shared_ptr<Event>> MarkEnd(Stream& stream)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(launch_mutex_);

  // In the background, since either way may wait for the device or for a peer.
  std::optional<DetachedCall> Free(void* handle,
                                   absl::Status (Library::*how)(void*));

  // The first error, or the library's if there is none yet.
  absl::Status Poll();

  const std::shared_ptr<Library> library_;
  const Library::Traits traits_;
  const Ownership ownership_;
  const absl::Duration timeout_;
  const std::unique_ptr<Stream> stream_;
  Library::Seat seat_;
  std::unique_ptr<Confirmation> confirmation_;  // Null for a rank alone.
  std::atomic<int> ring_id_ = kNoRing;

  // Held while queuing, which may block.
  Mutex launch_mutex_ ABSL_ACQUIRED_BEFORE(mutex_);
  // Whether `comm_event_` is on stream(). The handle of a caller's stream says
  // nothing, since it may be a new stream's by the next call.
  bool last_was_own_ ABSL_GUARDED_BY(launch_mutex_) = true;
  std::shared_ptr<void> aside_ ABSL_GUARDED_BY(launch_mutex_);

  mutable Mutex mutex_;
  CondVar idle_;
  void* handle_ ABSL_GUARDED_BY(mutex_) =
      nullptr;  // It outlasts an error if there is no abort.
  bool launching_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status error_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Event> compute_event_ ABSL_GUARDED_BY(mutex_);
  std::shared_ptr<Event> comm_event_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_COMMUNICATOR_H_
