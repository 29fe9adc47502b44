#include "weft/process_group/core/sequencer.h"

#include <time.h>

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/device_backend.h"

namespace weft {
namespace {

std::string Label(Collective collective, int64_t sequence) {
  return absl::StrCat(Name(collective), " #", sequence);
}

// The coarse clock is several times cheaper than the exact one, and lags it by
// at most a scheduler's tick.
constexpr std::chrono::milliseconds kLongestTick(10);
constexpr size_t kLongestBrief = 256 << 10;

Deadline Now(bool coarse) {
  timespec now = {};
  clock_gettime(coarse ? CLOCK_MONOTONIC_COARSE : CLOCK_MONOTONIC, &now);
  return Deadline(std::chrono::seconds(now.tv_sec) +
                  std::chrono::nanoseconds(now.tv_nsec));
}

absl::Status RunPacked(Runner& runner, const Request& request,
                       Packing* packing) {
  if (packing == nullptr) return runner.Run(request);
  WEFT_RETURN_IF_ERROR(packing->Pack());
  WEFT_RETURN_IF_ERROR(runner.Run(request));
  return packing->Unpack();
}

class AsyncCall final : public Task {
 public:
  AsyncCall(const Request& request, Packing* packing)
      : request_(request), packing_(packing) {}
  absl::Status Run(Runner& runner) override {
    return RunPacked(runner, request_.get(), packing_);
  }

 private:
  const SavedRequest request_;
  Packing* const packing_;
};

class Refusal final : public Task {
 public:
  // `settled` is given the refusal's number.
  Refusal(Collective collective, absl::Status reason,
          absl::AnyInvocable<void(int64_t)> settled)
      : collective_(collective),
        reason_(std::move(reason)),
        settled_(std::move(settled)) {}
  absl::Status Run(Runner& runner) override {
    return runner.Refuse(collective_, reason_.message());
  }
  void Settle() override { settled_(sequence); }

  int64_t sequence = 0;

 private:
  const Collective collective_;
  const absl::Status reason_;
  absl::AnyInvocable<void(int64_t)> settled_;
};

}  // namespace

Sequencer::Sequencer(Backend& backend, ErrorState& errors,
                     FlightRecorder& recorder, Alarm& alarm,
                     SerialExecutor& callbacks)
    : backend_(backend),
      rank_(backend.rank()),
      size_(backend.size()),
      errors_(errors),
      recorder_(recorder),
      alarm_(alarm),
      callbacks_(callbacks),
      runner_(backend, errors.members(), recorder) {}

template <typename Body>
absl::Status Sequencer::RunInTurn(Ticket ticket, absl::Duration timeout,
                                  bool brief, Body body) {
  if (finished_.load().sequence != ticket.sequence - 1) AwaitTurn(ticket);

  const std::chrono::nanoseconds limit(absl::ToInt64Nanoseconds(
      std::clamp(timeout, absl::ZeroDuration(), kLongestTimeout)));
  const Deadline now = Now(brief);
  const Deadline deadline = now + kLongestTick + limit;
  recorder_.Start(ticket.sequence, ticket.collective, now);
  timeout_.store(limit, std::memory_order_release);
  deadline_.store(deadline, std::memory_order_release);
  started_.store(ticket);
  alarm_.Set(deadline - QueryLead(limit));
  if (ticket.sequence > last_possible_.load()) CheckQuorum();

  absl::Status status = errors_.failed() ? BackendAborted() : body();
  if (!status.ok()) status = Fail(ticket, status);

  recorder_.Finish(status.ok(), Now(brief));
  finished_.store(ticket);
  if (issued_.load() != ticket.sequence) {
    std::lock_guard lock(mutex_);
    turn_.notify_all();
  }
  return status;
}

template <typename Body>
absl::Status Sequencer::RunHere(Collective collective, absl::Duration timeout,
                                bool brief, Body body) {
  if (errors_.failed()) return errors_.Error(Label(collective, issued_ + 1));
  return RunInTurn({++issued_, collective}, timeout, brief, body);
}

void Sequencer::AwaitTurn(Ticket ticket) {
  std::unique_lock lock(mutex_);
  turn_.wait(lock,
             [&] { return finished_.load().sequence == ticket.sequence - 1; });
}

absl::Status Sequencer::Fail(Ticket ticket, const absl::Status& status) {
  if (last_success_.load().sequence < 0) last_success_ = finished_.load();
  const std::string label = Label(ticket.collective, ticket.sequence);
  if (absl::IsInvalidArgument(status)) {
    errors_.Fail(label, status);
  } else {
    errors_.FailWithSymptom(label, status);
  }
  return errors_.Interrupt(label);
}

Work Sequencer::Submit(const Request& request, const CallOptions& options,
                       absl::Duration timeout) {
  const Collective collective = request.collective;
  if (!IsFastList(request, rank_, size_)) {
    const absl::Status valid = Validate(request, rank_, size_);
    if (!valid.ok()) return Refuse(collective, valid, timeout);
  }
  if (options.async) {
    const Completion completion;
    const absl::Status status = Enqueue(
        collective, timeout,
        std::make_shared<AsyncCall>(request, options.packing), completion);
    return status.ok() ? completion.work() : Work(status);
  }
  return Work(RunHere(collective, timeout, /*brief=*/false, [&] {
    return RunPacked(runner_, request, options.packing);
  }));
}

absl::Status Sequencer::Run(const EvenCall& call, absl::Duration timeout) {
  return RunHere(call.descriptor.collective, timeout,
                 std::max(call.in.size(), call.out.size()) <= kLongestBrief,
                 [&] { return runner_.Run(call); });
}

Work Sequencer::Refuse(Collective collective, const absl::Status& reason,
                       absl::Duration timeout) {
  const auto error = [=, this](int64_t sequence) {
    return errors_.Annotate(Label(collective, sequence), reason);
  };
  const Completion told;
  const auto refusal = std::make_shared<Refusal>(
      collective, reason, [=, this](int64_t sequence) {
        told.Finish(error(sequence), callbacks_);
      });
  const absl::Status status =
      Enqueue(collective, timeout, refusal, Completion(), &refusal->sequence);
  if (!status.ok()) return Work(status);
  const DeviceBackend* const device = backend_.device_backend();
  return device != nullptr && device->shared() ? told.work()
                                               : Work(error(refusal->sequence));
}

absl::Status Sequencer::Enqueue(Collective collective, absl::Duration timeout,
                                std::shared_ptr<Task> task,
                                Completion completion, int64_t* sequence) {
  if (errors_.failed()) return errors_.Error(Label(collective, issued_ + 1));

  std::unique_lock lock(queue_mutex_);
  const Ticket ticket = {++issued_, collective};
  if (sequence != nullptr) *sequence = ticket.sequence;
  absl::Status posted =
      worker_.Post([this, ticket, timeout, task = std::move(task),
                    completion = std::move(completion)]() mutable {
        const absl::Status status =
            RunInTurn(ticket, timeout, /*brief=*/false,
                      [&] { return task->Run(runner_); });
        task->Settle();
        task = nullptr;
        completion.Finish(status, callbacks_);
      });
  lock.unlock();
  if (posted.ok()) return posted;
  errors_.Fail(Label(collective, ticket.sequence), posted);
  return RunInTurn(ticket, timeout, /*brief=*/false, [&] { return posted; });
}

absl::Status Sequencer::RunAhead(
    int64_t sequence, absl::FunctionRef<absl::Status(Runner&)> check) {
  std::unique_lock lock(mutex_);
  turn_.wait(lock, [&] {
    return std::max<int64_t>(finished_.load().sequence, checked_) >=
           sequence - 1;
  });
  lock.unlock();
  absl::Status status = errors_.failed() ? BackendAborted() : check(runner_);
  if (!status.ok()) return status;
  lock.lock();
  checked_ = sequence;
  turn_.notify_all();
  return status;
}

void Sequencer::CheckQuorum() {
  std::lock_guard lock(mutex_);
  const Ticket running = started_.load();
  if (running.sequence > last_possible_.load()) {
    errors_.FailWithout(Label(running.collective, running.sequence), leaver_);
  }
}

int64_t Sequencer::Drain() {
  worker_.Drain();
  return issued_;
}

void Sequencer::OnFarewell(int rank, int64_t collectives) {
  {
    std::lock_guard lock(mutex_);
    if (collectives >= last_possible_.load()) return;
    leaver_ = rank;
    last_possible_ = collectives;
  }
  CheckQuorum();
}

std::optional<LateCall> Sequencer::Running() const {
  const Ticket running = started_.load();
  const Deadline deadline = deadline_.load();
  const std::chrono::nanoseconds timeout = timeout_.load();
  // If it is still running now, those two were its own.
  if (finished_.load().sequence >= running.sequence) return std::nullopt;
  return LateCall{Label(running.collective, running.sequence), timeout,
                  deadline, running.sequence};
}

std::optional<LateCall> Sequencer::FindLate() {
  // A later collective sets the alarm itself.
  std::optional<LateCall> call = Running();
  if (!call) return std::nullopt;
  const Deadline late = call->deadline - QueryLead(call->timeout);
  if (HasPassed(late)) return call;
  alarm_.Set(late);
  return std::nullopt;
}

std::optional<Waiting> Sequencer::waiting() const {
  std::optional<LateCall> call = Running();
  if (!call) return std::nullopt;
  const Deadline start = call->deadline - call->timeout - kLongestTick;
  return Waiting{.operation = std::move(call->operation),
                 .sequence = call->sequence,
                 .duration = absl::FromChrono(Now(/*coarse=*/false) - start)};
}

Progress Sequencer::progress() const {
  Ticket finished = finished_.load();
  int64_t started = started_.load().sequence;
  if (const Ticket success = last_success_.load(); success.sequence >= 0) {
    finished = success;
    started = success.sequence + 1;
  }
  return {.started = started,
          .finished = finished.sequence,
          .last_finished = finished.collective};
}

}  // namespace weft
