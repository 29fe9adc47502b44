#include "weft/python/native/call.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "ATen/record_function.h"
#include "c10/core/StreamGuard.h"
#include "c10/core/impl/VirtualGuardImpl.h"
#include "torch/csrc/autograd/engine.h"
#include "weft/base/fork.h"
#include "weft/base/thread.h"
#include "weft/python/native/cuda.h"
#include "weft/python/native/errors.h"
#include "weft/python/native/interpreter.h"
#include "weft/python/native/waiting.h"

namespace weft::python {
namespace {

using c10::ivalue::Future;

// What c10d::Work takes to make a record for the profiler, if one is running.
const char* TitleOf(const Operation& operation) {
  return at::hasCallbacks() ? operation.title : nullptr;
}

std::optional<std::vector<at::Tensor>> InputsOf(const Operation& operation) {
  if (!at::hasCallbacks()) return std::nullopt;
  return operation.inputs.vec();
}

c10::IValue ResultOf(const absl::Status& status) {
  using enum c10d::WorkResult;
  const c10d::WorkResult result = status.ok() ? SUCCESS
                                  : absl::IsDeadlineExceeded(status)
                                      ? TIMEOUT
                                      : COMM_ERROR;
  return static_cast<uint8_t>(result);
}

class Finished final : public c10d::Work {
 public:
  Finished(int rank, Operation& operation)
      : Work(rank, operation.type, TitleOf(operation), InputsOf(operation)),
        results_(std::move(operation.results)) {}

  void EndRecord() {
    if (recordFunctionEndCallback_) finish();
  }

  bool wait(std::chrono::milliseconds /*timeout*/) override {
    synchronize();  // Functional collectives keep a list of what is unwaited.
    return true;
  }

  void blockCurrentStream() override {}
  bool isCompleted() override { return true; }
  std::vector<at::Tensor> result() override { return results_; }

  c10::intrusive_ptr<Future> getFuture() override {
    return Completed(c10::ListType::ofTensors(), results_);
  }

  c10::intrusive_ptr<Future> getFutureResult() override {
    return Completed(c10::AnyEnumType::get(), ResultOf(absl::OkStatus()));
  }

  bool hasFutureResult() const { return true; }

 private:
  static c10::intrusive_ptr<Future> Completed(c10::TypePtr type,
                                              c10::IValue value) {
    auto future = c10::make_intrusive<Future>(std::move(type));
    future->markCompleted(std::move(value));
    return future;
  }

  const std::vector<at::Tensor> results_;
};

// Like MutexLock, for a mutex whose holder may need the GIL.
class ABSL_SCOPED_LOCKABLE LockWithoutGil {
 public:
  explicit LockWithoutGil(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : lock_(mutex, std::defer_lock) {
    Lock();
  }
  ~LockWithoutGil() ABSL_UNLOCK_FUNCTION() {}

  void Lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    if (!lock_.try_lock()) WithoutGil([this] { lock_.lock(); });
  }
  void Unlock() ABSL_UNLOCK_FUNCTION() { lock_.unlock(); }

 private:
  std::unique_lock<Mutex> lock_;
};

class Batch final : public c10d::Work {
 public:
  explicit Batch(std::vector<Call::Ptr> calls)
      : Work(-1, c10d::OpType::COALESCED), calls_(std::move(calls)) {}

  bool wait(std::chrono::milliseconds timeout) override {
    for (const Call::Ptr& call : calls_) call->wait(timeout);
    return true;
  }

  void synchronize() override { wait(kNoTimeout); }

  bool isCompleted() override {
    return std::ranges::all_of(
        calls_, [](const Call::Ptr& call) { return call->isCompleted(); });
  }

  bool isSuccess() const override { return exception() == nullptr; }

  std::exception_ptr exception() const override {
    for (const Call::Ptr& call : calls_) {
      if (!call->isSuccess()) return call->exception();
    }
    return nullptr;
  }

  std::vector<at::Tensor> result() override {
    std::vector<at::Tensor> all;
    for (const Call::Ptr& call : calls_) {
      std::ranges::move(call->result(), std::back_inserter(all));
    }
    return all;
  }

  c10::intrusive_ptr<Future> getFuture() override {
    const auto type = c10::ListType::ofTensors();
    c10::List<c10::intrusive_ptr<Future>> futures(
        c10::FutureType::create(type));
    for (const Call::Ptr& call : calls_) futures.push_back(call->getFuture());
    return c10::collectAll(futures)->then(
        [calls = calls_](Future&) {
          return c10::IValue(Batch(calls).result());
        },
        type);
  }

 private:
  const std::vector<Call::Ptr> calls_;
};

}  // namespace

c10::intrusive_ptr<c10d::Work> Call::RunBlocking(
    Group& group, int rank, Operation operation, Buffers& buffers,
    std::chrono::milliseconds timeout, GpuQueue& queue, Launch launch) {
  const std::vector<Ptr> earlier = queue.Unfinished();
  const std::shared_ptr<ProcessGroup> open = group.Open();
  auto work = c10::make_intrusive<Finished>(rank, operation);
  const CallOptions options = {
      .timeout = ToDuration(timeout).value_or(group.timeout()),
      .packing = buffers.has_copies() ? &buffers : nullptr};
  absl::Status status;
  group.Block([&] { status = launch(*open, options).Wait(); });
  for (const Ptr& call : earlier) {
    if (call->has_copies()) call->Complete();
  }
  work->EndRecord();
  Check(status);
  return work;
}

std::vector<Call::Ptr> Call::GpuQueue::Unfinished() {
  if (!ever_used_) return {};
  std::vector<Ptr> alive;
  const LockWithoutGil lock(mutex_);
  std::erase_if(calls_, [&](const c10::weak_intrusive_ptr<Call>& weak) {
    Ptr call = weak.lock();
    if (!call) return true;
    return alive.emplace_back(std::move(call))->complete_.load();
  });
  return alive;
}

void Call::GpuQueue::Add(const Ptr& call) {
  const LockWithoutGil lock(mutex_);
  calls_.emplace_back(call);
  ever_used_ = true;
}

Call::Call(std::shared_ptr<Group> group, int rank, Operation operation,
           Buffers buffers)
    : Work(rank, operation.type, TitleOf(operation), InputsOf(operation)),
      group_(std::move(group)),
      results_(std::move(operation.results)),
      buffers_(std::move(buffers)) {}

void Call::Start(bool async, std::chrono::milliseconds timeout, GpuQueue& queue,
                 Launch launch) {
  const std::shared_ptr<ProcessGroup> group = group_->Open();
  stream_ = buffers_.stream();
  torch_stream_ = buffers_.torch_stream();
  const bool on_gpu = stream_ != nullptr;
  const bool packs_in_turn = !on_gpu && !is_message();
  if (!is_message()) FollowGpuCalls(queue.Unfinished());
  if (buffers_.has_copies() && !packs_in_turn) {
    const absl::Status packed = buffers_.Pack();
    if (!packed.ok()) is_message() ? Raise(packed) : group_->Refuse(packed);
    must_unpack_ = true;
  }

  const CallOptions options = {
      .async = true,
      .timeout = ToDuration(timeout).value_or(group_->timeout()),
      .stream = stream_,
      .run_on_stream = !async,
      .packing = packs_in_turn ? &buffers_ : nullptr};
  // Ctrl-C may raise as soon as this returns, so it must keep the memory too.
  const auto start = [&] {
    // On a GPU, FSDP frees storage that the stream is done with before Weft
    // knows.
    if (!on_gpu) buffers_.ForbidResizing();
    work_ = launch(*group, options);
    if (!is_message()) on_gpu ? queue.Add(self()) : group_->NoteAsync(work_);
    RetireWhenDone();
  };
  if (on_gpu) {
    group_->Block(start);
    if (!async) synchronize();
  } else {
    WatchForInterrupts();
    start();
  }
  if (!work_.IsDone()) return;
  on_gpu ? Check(error()) : Finish();
}

bool Call::has_copies() const {
  const LockWithoutGil lock(state_mutex_);
  return buffers_.has_copies();
}

void Call::FollowGpuCalls(const std::vector<Ptr>& unfinished) {
  for (const Ptr& other : unfinished) {
    LockWithoutGil lock(other->state_mutex_);
    const bool has_copies = other->buffers_.has_copies();
    const bool conflicts = (has_copies || buffers_.has_copies()) &&
                           buffers_.SharesStorageWith(other->buffers_);
    lock.Unlock();
    if (has_copies) {
      const LockWithoutGil own(state_mutex_);
      earlier_.push_back(other);
    }
    if (conflicts) other->OrderBeforeCurrentStream().IgnoreError();
  }
}

void Call::RetireWhenDone() {
  const int count = is_message() ? 0 : 1;
  group_->CountCollectives(count);
  work_.OnDone(
      [call = self(), group = group_, count](const absl::Status&) mutable {
        Retire(std::move(call));
        group->CountCollectives(-count);
      });
}

void Call::Retire(Ptr call) {
  const bool retired = WhileInterpreterLives([&] {
    call->Complete();
    call->SettleFutures();
    call.reset();
  });
  if (!retired) Abandon(std::move(call));
}

bool Call::wait(std::chrono::milliseconds timeout) {
  const std::optional<absl::Duration> limit = ToDuration(timeout);
  if (stream_ == nullptr || limit) {
    Await(limit);
    SettleFutures();  // Rather than soon, on the callback thread.
    Check(error());
  }
  if (stream_ != nullptr) {
    for (const Ptr& call : Earlier()) {
      call->OrderBeforeCurrentStream().IgnoreError();  // Its own wait has it.
    }
    Check(OrderBeforeCurrentStream());
  }
  Work::synchronize();  // Functional collectives keep a list of what is
                        // unwaited.
  return true;
}

void Call::Finish() {
  Await(std::nullopt);
  Check(error());
}

void Call::Await(std::optional<absl::Duration> timeout) {
  if (!work_.IsDone()) {
    absl::Status waited;
    group_->Block(
        [&] { waited = timeout ? work_.Wait(*timeout) : work_.Wait(); });
    if (!work_.IsDone()) Raise(waited);
  }
  Complete();
}

void Call::Unpack() {
  const LockWithoutGil lock(state_mutex_);
  if (!must_unpack_.exchange(false)) return;
  // The copies were allocated for the stream that made the call.
  const c10::OptionalStreamGuard guard(torch_stream_);
  unpacked_ = buffers_.Unpack();
  if (torch_stream_) unpacked_event_.emplace(at::kCUDA).record(*torch_stream_);
}

std::vector<Call::Ptr> Call::Earlier() const {
  const LockWithoutGil lock(state_mutex_);
  return earlier_;
}

absl::Status Call::OrderBeforeCurrentStream() {
  const c10::Device gpu = torch_stream_->device();
  Stream* const current = Check(CurrentCudaStream(gpu.index()));
  absl::Status status;
  group_->Block([&] {
    status = work_.OrderBefore(*current);
    if (must_unpack_ && current != stream_) {
      status.Update(work_.OrderBefore(*stream_));
    }
  });
  if (!status.ok()) return status;
  Unpack();
  if (unpacked_event_) {
    unpacked_event_->block(
        c10::impl::VirtualGuardImpl(gpu.type()).getStream(gpu));
  }
  return unpacked_;
}

void Call::Complete() {
  if (complete_) return;
  for (const Ptr& call : Earlier()) call->Complete();
  if (!work_.Wait().ok()) must_unpack_ = false;
  Unpack();
  if (unpacked_event_) WithoutGil([this] { unpacked_event_->synchronize(); });

  LockWithoutGil lock(state_mutex_);
  if (complete_) return;
  buffers_.AllowResizing();
  complete_ = true;
  // Freeing these may take the GIL, so it comes after the lock.
  const Buffers buffers = std::exchange(buffers_, {});
  const std::vector<Ptr> earlier = std::exchange(earlier_, {});
  lock.Unlock();
  finish();  // Ends the profiler's record.
}

bool Call::isCompleted() {
  if (!work_.IsDone()) return false;
  // On a GPU that may wait for the stream, so the callback thread does it.
  if (stream_ == nullptr) Complete();
  if (complete_) SettleFutures();
  return complete_;
}

absl::Status Call::error() const {
  if (!work_.IsDone()) return absl::OkStatus();
  if (absl::Status status = work_.Wait(); !status.ok()) return status;
  const LockWithoutGil lock(state_mutex_);
  return unpacked_;
}

std::exception_ptr Call::exception() const {
  const absl::Status status = error();
  return status.ok() ? nullptr : ToException(status);
}

std::vector<at::Tensor> Call::result() {
  wait(kNoTimeout);
  return results_;
}

c10::intrusive_ptr<Future> Call::getFuture() {
  WatchForInterrupts();
  LockWithoutGil lock(state_mutex_);
  if (future_) return future_;
  std::vector<c10::Device> devices;
  if (torch_stream_) devices.push_back(torch_stream_->device());
  const auto future =
      c10::make_intrusive<Future>(c10::ListType::ofTensors(), devices);
  future_ = future;
  lock.Unlock();
  group_->CountFutures(1);
  OnComplete([this, future] {
    group_->CountFutures(-1);
    const absl::Status status = error();
    status.ok() ? future->markCompleted(results_)
                : future->setError(ToException(status));
  });
  if (future->completed()) return future;

  if (InCallback()) {
    // This is the thread that would complete it, and the callback may be about
    // to wait for it, as PowerSGD's do. Waiting here keeps collectives in
    // order.
    auto settle = [call = self()]() mutable {
      call->work_.Wait().IgnoreError();
      Retire(std::move(call));
    };
    if (is_message()) {
      Check(StartThread("weft-python", std::move(settle))).detach();
    } else {
      WithoutGil([&] { settle(); });
    }
  } else if (!is_message() && !HoldsGil() &&
             torch::autograd::get_current_graph_task_id() != -1) {
    // This is DDP's C++, which waits for its futures where no handler of a
    // signal can run. What is queued now comes before that wait.
    torch::autograd::Engine::get_default_engine().queue_callback(
        [call = self()] { call->Finish(); });
  }
  return future;
}

c10::intrusive_ptr<Future> Call::getFutureResult() {
  const auto future = c10::make_intrusive<Future>(c10::AnyEnumType::get());
  OnComplete([this, future] { future->markCompleted(ResultOf(error())); });
  return future;
}

void Call::SettleFutures() {
  LockWithoutGil lock(state_mutex_);
  // One at a time, since a callback that waits for this call must find the
  // rest.
  while (!on_complete_.empty()) {
    absl::AnyInvocable<void()> callback = std::move(on_complete_.front());
    on_complete_.erase(on_complete_.begin());
    lock.Unlock();
    std::exchange(callback, nullptr)();
    lock.Lock();
  }
  const c10::intrusive_ptr<Future> future = future_;
  lock.Unlock();
  // Another thread has taken its callback, and is about to complete it.
  if (future && !future->completed()) WithoutGil([&] { future->wait(); });
}

void Call::OnComplete(absl::AnyInvocable<void()> callback) {
  if (stream_ == nullptr && work_.IsDone()) Complete();
  LockWithoutGil lock(state_mutex_);
  if (!complete_) {
    on_complete_.push_back(std::move(callback));
    return;
  }
  lock.Unlock();
  callback();
}

c10::intrusive_ptr<c10d::Work> Coalesce(std::vector<Call::Ptr> calls) {
  return c10::make_intrusive<Batch>(std::move(calls));
}

}  // namespace weft::python
