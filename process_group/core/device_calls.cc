#include "weft/process_group/core/device_calls.h"

#include <algorithm>
#include <chrono>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/core/results.h"

namespace weft {
namespace {

Stream& StreamOf(const CallOptions& options, Device& device) {
  return options.stream != nullptr ? *options.stream : device.default_stream();
}

// Ready once a call has been launched, or never will be.
using LaunchSignal = std::shared_future<void>;

// That of this thread's last call on the device, in any group, if it made one.
LaunchSignal& LastLaunch(const Device& device) {
  thread_local std::map<const Device*, LaunchSignal> last;
  return last[&device];
}

// The wait for another group's launch is short, since a peer may make that call
// only once this one is done.
constexpr std::chrono::milliseconds kLongestWaitForOrder(2000);

}  // namespace

class DeviceCalls::Call : public Task {
 public:
  void Settle() override {
    CatchOutOfMemory([&] {
      return calls_.reaper_.Post([request = std::move(request_)] {});
    }).IgnoreError();
  }

  bool blocks() const override { return true; }

 protected:
  Call(DeviceCalls& calls, const Request& request, std::shared_ptr<Event> ready)
      : calls_(calls),
        ready_(std::move(ready)),
        request_(std::make_unique<SavedRequest>(request)) {}

  const Request& request() const { return request_->get(); }

  DeviceCalls& calls_;
  const std::shared_ptr<Event> ready_;

 private:
  std::unique_ptr<SavedRequest> request_;
};

class DeviceCalls::DrivenCall final : public Call {
 public:
  DrivenCall(DeviceCalls& calls, const Request& request,
             std::shared_ptr<Event> ready, Placement placement)
      : Call(calls, request, std::move(ready)), placement_(placement) {}

  absl::Status Run(Runner& runner) override {
    WEFT_RETURN_IF_ERROR(AwaitInputs());
    WEFT_RETURN_IF_ERROR(runner.Run(request(), placement_));
    --calls_.held_;
    return absl::OkStatus();
  }

 private:
  absl::Status AwaitInputs() {
    while (!calls_.errors_.failed()) {
      absl::Status status = ready_->Wait(absl::Milliseconds(10));
      if (!absl::IsDeadlineExceeded(status)) return status;
    }
    return BackendAborted();
  }

  const Placement placement_;
};

// One thread at a time launches and checks it, and then the worker takes over.
class DeviceCalls::LaunchedCall final : public Call {
 public:
  // `stream` is the one to run on, or null for the launcher's own. `previous`
  // is of the call to launch before this one.
  LaunchedCall(DeviceCalls& calls, const Request& request,
               std::shared_ptr<Event> ready, Launcher& launcher, Stream* stream,
               Completion completion, LaunchSignal previous)
      : Call(calls, request, std::move(ready)),
        launcher_(launcher),
        stream_(stream),
        completion_(std::move(completion)),
        previous_(std::move(previous)) {}

  // Called once, before the launch.
  LaunchSignal Signal() { return launched_.get_future(); }

  bool IsNext(std::chrono::milliseconds within = {}) const {
    return !previous_.valid() ||
           previous_.wait_for(within) == std::future_status::ready;
  }

  void Launch() {
    end_ = CatchOutOfMemory([&] {
      return launcher_.Launch(
          stream_, ready_,
          [&](Collectives& on) { return calls_.Queue(request(), on); },
          ResultsOf(request(), calls_.backend_.rank()));
    });
    launched_.set_value();
  }

  // If the ranks agree, launches it unless that is done, and releases the
  // streams. A failure waits for the call's turn, to spare the earlier calls.
  void Check(int64_t sequence) {
    absl::Status status =
        calls_.sequencer_.RunAhead(sequence, [&](Runner& runner) {
          const Descriptor descriptor = runner.DescribeLaunch(request());
          Tell(&LaunchedCall::descriptor_, descriptor);
          WEFT_RETURN_IF_ERROR(runner.Check(descriptor));
          if (!end_) {
            AwaitPrevious();
            Launch();
            --calls_.held_;
          }
          return end_->status();
        });
    if (!end_) launched_.set_value();
    if (status.ok()) {
      completion_.Launched(calls_.backend_.device_backend()->device(), **end_);
    }
    Tell(&LaunchedCall::checked_, std::move(status));
  }

  absl::Status Run(Runner& runner) override {
    const MutexLock lock(mutex_);
    while (!descriptor_ && !checked_) changed_.Wait(mutex_);
    if (descriptor_) runner.Record(*descriptor_);
    while (!checked_) changed_.Wait(mutex_);
    WEFT_RETURN_IF_ERROR(*checked_);
    return AwaitDevice();
  }

  void Settle() override {
    const MutexLock lock(mutex_);
    while (!checked_) changed_.Wait(mutex_);
    if (end_ && end_->ok()) AwaitDevice().IgnoreError();  // It has failed.
    Call::Settle();
  }

 private:
  template <typename T>
  void Tell(std::optional<T> LaunchedCall::* field, T value) {
    const MutexLock lock(mutex_);
    this->*field = std::move(value);
    changed_.NotifyAll();
  }

  void AwaitPrevious() const {
    constexpr std::chrono::milliseconds kStep(10);
    for (auto left = kLongestWaitForOrder; left >= kStep; left -= kStep) {
      if (IsNext(kStep) || calls_.errors_.failed()) return;
    }
  }

  absl::Status AwaitDevice() {
    const std::shared_ptr<Event> end = **std::exchange(end_, std::nullopt);
    return launcher_.Await(*end);
  }

  Launcher& launcher_;
  Stream* const stream_;
  const Completion completion_;
  const LaunchSignal previous_;
  std::promise<void> launched_;
  // From the launch until it is awaited.
  std::optional<absl::StatusOr<std::shared_ptr<Event>>> end_;

  Mutex mutex_;
  CondVar changed_;
  std::optional<Descriptor> descriptor_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> checked_ ABSL_GUARDED_BY(mutex_);
};

DeviceCalls::DeviceCalls(const GroupParts& group, Sequencer& sequencer)
    : backend_(group.backend),
      errors_(group.errors),
      sequencer_(sequencer),
      reaper_(group.reaper),
      pieces_(backend_.rank(), backend_.size()),
      checker_(group.engine.pool()) {}

absl::StatusOr<Placement> DeviceCalls::Locate(
    const Request& request, const CallOptions& options) const {
  WEFT_RETURN_IF_ERROR(Validate(request, backend_.rank(), backend_.size()));
  WEFT_ASSIGN_OR_RETURN(Device* const device,
                        DeviceOf(request, backend_.rank()));
  if (device == &Device::Host()) return Placement();
  const auto misplaced = [&](std::string_view what, const Device& other) {
    return absl::InvalidArgumentError(
        absl::StrCat("the tensors are on ", device->name(), ", but ", what,
                     " is on ", other.name()));
  };
  if (options.stream != nullptr && &options.stream->device() != device) {
    return misplaced("the stream", options.stream->device());
  }
  WEFT_RETURN_IF_ERROR(StreamOf(options, *device).CheckNotCapturing());

  const DeviceBackend* const carrier = backend_.device_backend();
  if (carrier == nullptr) return Placement{Place::kStaged, device};
  if (&carrier->device() != device) {
    return misplaced("this rank's communicator", carrier->device());
  }
  const bool carried = !Reduces(request.collective) ||
                       (request.form != Form::kFolded &&
                        std::ranges::all_of(request.in, [&](const Tensor& in) {
                          return carrier->CanReduce(in.dtype(), request.op);
                        }));
  return Placement{carried ? Place::kDevice : Place::kStaged, device};
}

// A library chooses its algorithms, and so what it must connect, by all of
// these, at thresholds that are its own.
bool DeviceCalls::IsRepeated(const Request& request) {
  constexpr size_t kMostRemembered = 4096;
  absl::InlinedVector<int64_t, 16> words = {
      static_cast<int64_t>(request.collective),
      static_cast<int64_t>(request.form), static_cast<int64_t>(request.op),
      request.root};
  for (const absl::Span<const Tensor> side : {request.in, request.out}) {
    for (const Tensor& tensor : side) {
      words.push_back(static_cast<int64_t>(tensor.dtype()));
      words.push_back(tensor.numel());
    }
  }
  for (const auto counts : {request.in_counts, request.out_counts}) {
    words.insert(words.end(), counts.begin(), counts.end());
  }
  if (const Slicing* const slicing = request.slicing) {
    words.push_back(slicing->row);
    for (const auto side : {slicing->sends, slicing->receives}) {
      for (const Slice& slice : side) words.push_back(slice.count);
    }
  }
  if (signatures_.size() == kMostRemembered) signatures_.clear();
  const std::string_view bytes(reinterpret_cast<const char*>(words.data()),
                               words.size() * sizeof(int64_t));
  return !signatures_.insert(std::hash<std::string_view>()(bytes)).second;
}

absl::Status DeviceCalls::Queue(const Request& request,
                                Collectives& collectives) {
  const Uses uses = UsesOf(request.collective, backend_.rank() == request.root);
  const size_t count =
      (uses.in == Use::kNone ? request.out : request.in).size();
  for (size_t i = 0; i < count; ++i) {
    const Descriptor descriptor = pieces_.Describe(request, i);
    pieces_.Cut(descriptor, BytesIn(request.in, i, uses.in),
                BytesIn(request.out, i, uses.out), request);
    // Only the agreement check learns the longest piece; libraries do without.
    WEFT_RETURN_IF_ERROR(pieces_.Move(collectives, descriptor, /*longest=*/0));
  }
  return absl::OkStatus();
}

Work DeviceCalls::Submit(const Request& request, const CallOptions& options,
                         absl::Duration timeout) {
  const absl::StatusOr<Placement> placement = Locate(request, options);
  if (!placement.ok()) {
    return sequencer_.Refuse(request.collective, placement.status(), timeout);
  }
  if (placement->place == Place::kHost) {
    return sequencer_.Submit(request, options, timeout);
  }
  Stream& stream = StreamOf(options, *placement->device);
  Launcher* const launcher = placement->place == Place::kDevice
                                 ? backend_.device_backend()->launcher()
                                 : nullptr;
  const Work work = launcher != nullptr
                        ? Launch(request, options, *launcher, stream, timeout)
                        : Drive(request, *placement, stream, timeout);

  // Errors of the call stay in the work.
  if (options.run_on_stream && !work.OrderBefore(stream).ok()) {
    work.Wait().IgnoreError();
    stream.Poison(ResultsOf(request, backend_.rank())).IgnoreError();
  }
  if (!options.async) work.Wait().IgnoreError();
  return work;
}

Work DeviceCalls::Drive(const Request& request, Placement placement,
                        Stream& stream, absl::Duration timeout) {
  absl::StatusOr<std::unique_ptr<Event>> ready = stream.Record();
  if (!ready.ok()) {
    return sequencer_.Refuse(request.collective, ready.status(), timeout);
  }
  const Completion completion = sequencer_.NewCompletion();
  const auto call = std::make_shared<DrivenCall>(*this, request,
                                                 *std::move(ready), placement);
  const MutexLock lock(mutex_);
  ++held_;
  const absl::Status status =
      sequencer_.Enqueue(request.collective, timeout, call, completion);
  return status.ok() ? completion.work() : Work(status);
}

Work DeviceCalls::Launch(const Request& request, const CallOptions& options,
                         Launcher& launcher, Stream& stream,
                         absl::Duration timeout) {
  absl::StatusOr<std::unique_ptr<Event>> ready =
      options.run_on_stream ? std::unique_ptr<Event>() : stream.Record();
  if (!ready.ok()) {
    return sequencer_.Refuse(request.collective, ready.status(), timeout);
  }
  const Completion completion = sequencer_.NewCompletion();
  LaunchSignal& last = LastLaunch(stream.device());
  const auto call = std::make_shared<LaunchedCall>(
      *this, request, *std::move(ready), launcher,
      options.run_on_stream ? &stream : nullptr, completion, last);
  const bool waits = !options.async || options.run_on_stream;

  MutexLock lock(mutex_);
  const bool early =
      IsRepeated(request) && !waits && held_ == 0 && call->IsNext();
  if (!early) ++held_;
  // The worker gets the call first, so that a launch that blocks has a
  // deadline.
  int64_t sequence = 0;
  const absl::Status status = sequencer_.Enqueue(request.collective, timeout,
                                                 call, completion, &sequence);
  if (!status.ok()) return Work(status);
  last = call->Signal();
  if (early) call->Launch();
  const auto check = [call, sequence] { call->Check(sequence); };
  if (waits || !CatchOutOfMemory([&] { return checker_.Post(check); }).ok()) {
    lock.Unlock();
    check();
  }
  return completion.work();
}

}  // namespace weft
