#include "weft/process_group/ccl/communicator.h"

#include <chrono>
#include <map>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "weft/base/deadline.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/ccl/queued_collectives.h"
#include "weft/tensor/device/buffer_pool.h"

namespace weft::ccl {
namespace {

// How often a wait looks for errors, or for a reason to stop.
constexpr absl::Duration kPollInterval = absl::Milliseconds(10);

// One call of the library's. If nobody waits for it any more, its end frees its
// own handles.
struct Connection {
  Connection(std::shared_ptr<Library> of, Library::Seat from,
             absl::Span<Device* const> on)
      : library(std::move(of)), first(from), devices(on.begin(), on.end()) {}
  Connection(const Connection&) = delete;
  ~Connection() {
    const auto how =
        library->traits().has_abort ? &Library::Abort : &Library::Destroy;
    for (size_t i = 0; i < handles.size(); ++i) {
      if (handles[i] == nullptr) continue;
      devices[i]
          ->RunAsCurrent([&] { return (*library.*how)(handles[i]); })
          .IgnoreError();
    }
  }

  void Run(std::string_view id) {
    status = devices[0]->RunAsCurrent([&]() -> absl::Status {
      if (devices.size() > 1) {
        WEFT_ASSIGN_OR_RETURN(handles,
                              library->ConnectTogether(id, first, devices));
      } else {
        WEFT_ASSIGN_OR_RETURN(void* const handle, library->Connect(id, first));
        handles = {handle};
      }
      return absl::OkStatus();
    });
  }

  const std::shared_ptr<Library> library;
  const Library::Seat first;
  const std::vector<Device*> devices;
  absl::Status status;
  std::vector<void*> handles;
};

// Held while queuing for `device` with a library that is not reentrant.
std::timed_mutex& MutexOf(const Device& device) {
  static Mutex mutex;
  static absl::NoDestructor<std::map<const Device*, std::timed_mutex>> mutexes
      ABSL_GUARDED_BY(mutex);
  const MutexLock lock(mutex);
  return (*mutexes)[&device];
}

}  // namespace

// Each call to connect has a thread of its own. The handles are of the blocking
// kind, since NCCL starts a thread for every call on one of the other kind.
absl::StatusOr<std::vector<std::shared_ptr<Communicator>>>
Communicator::Connect(const std::shared_ptr<Library>& library,
                      std::string_view id, int first_rank, int size,
                      absl::Span<Device* const> devices, absl::Duration timeout,
                      const std::stop_token& stop) {
  const Deadline deadline = DeadlineAfter(timeout);
  const size_t each = library->traits().connects_together ? devices.size() : 1;
  std::vector<std::shared_ptr<Connection>> connections;
  std::vector<DetachedCall> calls;
  for (size_t i = 0; i < devices.size(); i += each) {
    connections.push_back(std::make_shared<Connection>(
        library, Library::Seat{first_rank + static_cast<int>(i), size},
        devices.subspan(i, each)));
    WEFT_ASSIGN_OR_RETURN(
        DetachedCall call,
        DetachedCall::Start(
            [to = connections.back(), id = std::string(id)] { to->Run(id); }));
    calls.push_back(std::move(call));
  }

  // One device's error leaves the others waiting, so all are watched.
  for (size_t connected = 0; connected < calls.size();) {
    if (calls[connected].Await(DeadlineAfter(kPollInterval))) ++connected;
    for (size_t i = 0; i < calls.size(); ++i) {
      if (calls[i].Await(Deadline()))
        WEFT_RETURN_IF_ERROR(connections[i]->status);
    }
    if (stop.stop_requested())
      return absl::AbortedError("connecting was given up");
    if (connected < calls.size() && HasPassed(deadline)) {
      return absl::DeadlineExceededError(absl::StrCat(
          library->name(), " did not connect rank ", first_rank + connected,
          " of ", size, " in ", absl::FormatDuration(timeout),
          "; another rank is absent, or cannot be reached"));
    }
  }

  std::vector<std::shared_ptr<Communicator>> all;
  for (const auto& connection : connections) {
    for (size_t i = 0; i < connection->devices.size(); ++i) {
      const Library::Seat seat = {first_rank + static_cast<int>(all.size()),
                                  size};
      WEFT_ASSIGN_OR_RETURN(
          all.emplace_back(),
          Adopt(library, connection->handles[i], *connection->devices[i],
                Ownership::kTake, timeout));
      connection->handles[i] = nullptr;
      // An id from the environment carries a size of its own.
      if (const Library::Seat got = all.back()->seat_; got != seat) {
        return absl::InvalidArgumentError(
            absl::StrCat(library->name(), " made this rank ", got.rank, " of ",
                         got.size, ", not ", seat.rank, " of ", seat.size));
      }
    }
  }
  return all;
}

absl::StatusOr<std::shared_ptr<Communicator>> Communicator::Adopt(
    std::shared_ptr<Library> library, void* handle, Device& device,
    Ownership ownership, absl::Duration timeout) {
  if (handle == nullptr)
    return absl::InvalidArgumentError("the handle is null");
  WEFT_ASSIGN_OR_RETURN(std::unique_ptr<Stream> stream, device.NewStream());
  std::shared_ptr<Communicator> comm(new Communicator(
      std::move(library), ownership, timeout, std::move(stream)));
  WEFT_RETURN_IF_ERROR(device.RunAsCurrent([&]() -> absl::Status {
    WEFT_ASSIGN_OR_RETURN(comm->seat_, comm->library_->SeatOf(handle));
    return absl::OkStatus();
  }));
  if (comm->CanConfirm() && comm->size() > 1) {
    WEFT_ASSIGN_OR_RETURN(comm->confirmation_,
                          Confirmation::Create(device, comm->size()));
  }
  const MutexLock in_order(comm->launch_mutex_);
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Event> start,
                        comm->MarkEnd(comm->stream()));
  const MutexLock lock(comm->mutex_);
  comm->compute_event_ = std::move(start);
  comm->handle_ = handle;
  return comm;
}

Communicator::~Communicator() {
  if (handle_ != nullptr) {
    absl::Status status = FollowLast(*stream_);
    const absl::StatusOr<std::shared_ptr<Event>> end = MarkEnd(*stream_);
    status.Update(end.ok() ? Await(**end, timeout_) : end.status());
    if (!status.ok()) Abort(status);
    if (const std::optional<DetachedCall> closing = Close())
      closing->Await(DeadlineAfter(kGrace));
  }
  // After an abort, the kernels that are left may still use the pool's memory.
  if (comm_event_ == nullptr || comm_event_->Reached().value_or(false)) return;
  BufferPool::Abandon(std::move(aside_));
  BufferPool::Abandon(std::move(confirmation_));
}

void* Communicator::native_handle() const {
  const MutexLock lock(mutex_);
  return traits_.has_abort || error_.ok() ? handle_ : nullptr;
}

std::shared_ptr<Event> Communicator::compute_event() const {
  const MutexLock lock(mutex_);
  return compute_event_;
}

std::shared_ptr<Event> Communicator::comm_event() const {
  const MutexLock lock(mutex_);
  return comm_event_;
}

absl::Status Communicator::FollowLast(Stream& stream) {
  if (last_was_own_ && &stream == stream_.get()) return absl::OkStatus();
  return stream.WaitFor(*comm_event());
}

absl::StatusOr<std::shared_ptr<Event>> Communicator::MarkEnd(Stream& stream) {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Event> end, stream.Record());
  last_was_own_ = &stream == stream_.get();
  const MutexLock lock(mutex_);
  comm_event_ = end;
  return end;
}

absl::Status Communicator::OrderAfter(Stream& compute) {
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Event> ready, compute.Record());
  WEFT_RETURN_IF_ERROR(Launch(nullptr, std::move(ready), [](Collectives&) {
                         return absl::OkStatus();
                       }).status());
  return Poll();
}

absl::Status Communicator::OrderBefore(Stream& compute) {
  const MutexLock in_order(launch_mutex_);
  WEFT_RETURN_IF_ERROR(FollowLast(*stream_));
  WEFT_ASSIGN_OR_RETURN(const std::shared_ptr<Event> end, MarkEnd(*stream_));
  return compute.WaitFor(*end);
}

absl::StatusOr<std::shared_ptr<Event>> Communicator::Launch(
    Stream* stream, std::shared_ptr<Event> ready, Body body) {
  if (stream == nullptr) stream = stream_.get();
  if (traits_.has_abort || stream == stream_.get()) {
    return LaunchOn(*stream, std::move(ready), body);
  }
  // Stopping the caller's stream would discard the caller's work too.
  if (ready != nullptr) WEFT_RETURN_IF_ERROR(stream->WaitFor(*ready));
  WEFT_ASSIGN_OR_RETURN(ready, stream->Record());
  WEFT_ASSIGN_OR_RETURN(std::shared_ptr<Event> end,
                        LaunchOn(*stream_, std::move(ready), body));
  if (const absl::Status status = stream->WaitFor(*end); !status.ok()) {
    Abort(status);
  }
  return end;
}

absl::StatusOr<std::shared_ptr<Event>> Communicator::LaunchConfirmed(
    Stream* stream, std::shared_ptr<Event> ready, Body body,
    Stream::Ranges results) {
  return LaunchOn(stream != nullptr ? *stream : *stream_, std::move(ready),
                  body, results);
}

absl::StatusOr<Communicator::DeviceLock> Communicator::LockDevice() {
  if (traits_.is_reentrant) return DeviceLock();
  DeviceLock device_lock(MutexOf(device()), std::defer_lock);
  // GCC 12's TSan does not see a lock that was timed by the steady clock.
  while (
      !device_lock.try_lock_until(std::chrono::system_clock::now() +
                                  absl::ToChronoMilliseconds(kPollInterval))) {
    const MutexLock lock(mutex_);
    WEFT_RETURN_IF_ERROR(error_);
  }
  return device_lock;
}

absl::StatusOr<std::shared_ptr<Event>> Communicator::LaunchOn(
    Stream& stream, std::shared_ptr<Event> ready, Body body,
    std::optional<Stream::Ranges> results) {
  WEFT_RETURN_IF_ERROR(stream.CheckNotCapturing());
  const MutexLock in_order(launch_mutex_);
  // Before `launching_` is set, since an abort frees a stuck launch's handle.
  WEFT_ASSIGN_OR_RETURN(DeviceLock device_lock, LockDevice());
  MutexLock lock(mutex_);
  WEFT_RETURN_IF_ERROR(error_);
  void* const handle = handle_;
  launching_ = true;
  if (ready != nullptr) compute_event_ = ready;
  lock.Unlock();

  absl::StatusOr<std::shared_ptr<Event>> end;
  absl::Status status = device().RunAsCurrent([&] {
    launch_mutex_.AssertHeld();
    absl::Status queued = FollowLast(stream);
    if (queued.ok() && ready != nullptr) queued = stream.WaitFor(*ready);
    if (queued.ok()) {
      queued =
          QueuedCollectives(*library_, handle, seat_, stream, aside_).Run(body);
    }
    if (results && confirmation_) {
      // Once an abort has begun, the handle may be gone.
      const bool whole = queued.ok() && native_handle() != nullptr;
      queued.Update(
          confirmation_->Queue(*library_, handle, stream, whole, *results));
    } else if (results && !queued.ok()) {
      stream.Poison(*results).IgnoreError();
    }
    // Some of the work may be on the stream even after an error.
    end = MarkEnd(stream);
    return queued;
  });

  device_lock = {};
  lock.Lock();
  launching_ = false;
  lock.Unlock();
  idle_.NotifyAll();
  status.Update(end.status());
  if (status.ok()) return end;
  Abort(status);
  return end.ok() ? end : status;
}

absl::Status Communicator::Poll() {
  const MutexLock lock(mutex_);
  WEFT_RETURN_IF_ERROR(error_);
  WEFT_RETURN_IF_ERROR(device().RunAsCurrent(
      [this, handle = handle_] { return library_->Poll(handle); }));
  if (confirmation_ == nullptr || !confirmation_->failed()) {
    return absl::OkStatus();
  }
  return absl::AbortedError("another rank aborted the call");
}

absl::Status Communicator::Await(Event& end) {
  return Await(end, absl::InfiniteDuration());
}

absl::Status Communicator::Await(Event& end, absl::Duration timeout) {
  const Deadline deadline = DeadlineAfter(timeout);
  while (true) {
    const absl::Status reached = end.Wait(kPollInterval);
    const bool waiting = absl::IsDeadlineExceeded(reached);
    // An aborted call reaches its end too, with no result.
    absl::Status status = Poll();
    if (!waiting) status.Update(reached);
    if (waiting && HasPassed(deadline)) {
      status.Update(absl::DeadlineExceededError(
          absl::StrCat(library_->name(), " did not finish in ",
                       absl::FormatDuration(timeout))));
    }
    if (!status.ok() && End(status)) return status;
    if (!waiting || (!status.ok() && ownership_ == Ownership::kBorrow))
      return status;
  }
}

bool Communicator::End(const absl::Status& cause) {
  MutexLock lock(mutex_);
  error_.Update(cause);
  error_.Update(absl::AbortedError("the communicator was aborted"));
  if (confirmation_ != nullptr) confirmation_->Withdraw();
  // A library wants no call in progress. One that waits for an absent peer ends
  // only with the abort, though.
  const Deadline deadline = DeadlineAfter(absl::Milliseconds(500));
  while (launching_ && handle_ != nullptr &&
         idle_.WaitUntil(mutex_, deadline)) {
  }
  // The handle stays until Close, when the stream is known to be done with it,
  // unless a launch is stuck: stopping the stream does not end that. Where the
  // stream cannot be stopped, it ends at the library's own timeout, so Await
  // keeps trying.
  if (!traits_.has_abort) {
    void* const stuck = launching_ ? std::exchange(handle_, nullptr) : nullptr;
    lock.Unlock();
    if (const auto destroying = Free(stuck, &Library::Destroy))
      destroying->Await(DeadlineAfter(kGrace));
    const auto stop = [&] {
      return library_->StopStream(stream_->native_handle());
    };
    return ownership_ == Ownership::kTake && device().RunAsCurrent(stop).ok();
  }
  void* const handle = std::exchange(handle_, nullptr);
  lock.Unlock();
  if (const auto aborting = Free(handle, &Library::Abort))
    aborting->Await(DeadlineAfter(kGrace));
  return false;
}

std::optional<DetachedCall> Communicator::Close() {
  const MutexLock in_order(launch_mutex_);
  const MutexLock lock(mutex_);
  error_.Update(
      absl::FailedPreconditionError("the communicator has been closed"));
  return Free(std::exchange(handle_, nullptr), &Library::Destroy);
}

std::optional<DetachedCall> Communicator::Free(
    void* handle, absl::Status (Library::*how)(void*)) {
  if (handle == nullptr || ownership_ == Ownership::kBorrow)
    return std::nullopt;
  absl::StatusOr<DetachedCall> call = DetachedCall::Start([library = library_,
                                                           &device = device(),
                                                           handle, how] {
    device.RunAsCurrent([&] { return (*library.*how)(handle); }).IgnoreError();
  });
  if (!call.ok()) return std::nullopt;
  return *std::move(call);
}

}  // namespace weft::ccl
