#include "weft/process_group/core/sequencer.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/strings/str_cat.h"
#include "weft/base/out_of_memory.h"
#include "weft/base/status_macros.h"
#include "weft/process_group/device_backend.h"

namespace weft {
namespace {

std::string Label(Collective collective, int64_t sequence) {
  return absl::StrCat(Name(collective), " #", sequence);
}

// Stands for the size of a call that is worth the exact clock.
constexpr size_t kLong = SIZE_MAX;

// A framework's copies may be long, so a fiber leaves them to the pool.
absl::Status RunPacked(Engine& engine, Runner& runner, const Request& request,
                       Packing* packing) {
  if (packing == nullptr) return runner.Run(request);
  const auto copy = [&](absl::Status (Packing::*step)()) {
    const auto call = [&] { return (packing->*step)(); };
    return packing->has_copies() ? engine.RunBlocking(call) : call();
  };
  WEFT_RETURN_IF_ERROR(copy(&Packing::Pack));
  WEFT_RETURN_IF_ERROR(runner.Run(request));
  return copy(&Packing::Unpack);
}

class AsyncCall final : public Task {
 public:
  AsyncCall(Engine& engine, const Request& request, Packing* packing)
      : engine_(engine), request_(request), packing_(packing) {}
  absl::Status Run(Runner& runner) override {
    return RunPacked(engine_, runner, request_.get(), packing_);
  }

 private:
  Engine& engine_;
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

Sequencer::Sequencer(const GroupParts& group)
    : engine_(group.engine),
      backend_(group.backend),
      rank_(backend_.rank()),
      size_(backend_.size()),
      errors_(group.errors),
      recorder_(group.recorder),
      alarm_(group.alarm),
      callbacks_(group.callbacks),
      runner_(backend_, errors_.members(), recorder_),
      queue_(std::make_shared<TaskQueue>(engine_)) {}

template <typename Body>
absl::Status Sequencer::RunInTurn(Ticket ticket, absl::Duration timeout,
                                  size_t size, Body body) {
  if (finished_.load().sequence != ticket.sequence - 1) AwaitTurn(ticket);

  const std::chrono::nanoseconds limit = ToNanoseconds(timeout);
  const Deadline now = CallTime(size);
  const Deadline deadline = now + kLongestTick + limit;
  recorder_.Start(ticket.sequence, ticket.collective, now);
  timeout_.store(limit, std::memory_order_release);
  deadline_.store(deadline, std::memory_order_release);
  started_.store(ticket);
  alarm_.Set(deadline - QueryLead(limit));
  absl::Status status = CatchOutOfMemory([&] {
    if (ticket.sequence > last_possible_.load()) CheckQuorum();
    return errors_.failed() ? BackendAborted() : body();
  });
  if (!status.ok()) status = Fail(ticket, status);

  recorder_.Finish(status.ok(), CallTime(size));
  finished_.store(ticket);
  if (issued_.load() != ticket.sequence) engine_.Notify();
  return status;
}

template <typename Body>
absl::Status Sequencer::RunHere(Collective collective, absl::Duration timeout,
                                size_t size, Body body) {
  if (errors_.failed()) {
    return CatchOutOfMemory(
        [&] { return errors_.Error(Label(collective, issued_ + 1)); });
  }
  return RunInTurn({++issued_, collective}, timeout, size, body);
}

void Sequencer::AwaitTurn(Ticket ticket) {
  engine_.Await(
      [&] { return finished_.load().sequence == ticket.sequence - 1; },
      {.queue = queue_.get()});
}

absl::Status Sequencer::Fail(Ticket ticket, const absl::Status& status) {
  if (last_success_.load().sequence < 0) last_success_ = finished_.load();
  absl::Status error = CatchOutOfMemory([&] {
    const std::string label = Label(ticket.collective, ticket.sequence);
    errors_.FailWithSymptom(label, status);
    return errors_.Interrupt(label);
  });
  errors_.Fail(Name(ticket.collective), status);  // If that ran out of memory.
  return error;
}

Work Sequencer::Submit(const Request& request, const CallOptions& options,
                       absl::Duration timeout) {
  const Collective collective = request.collective;
  if (!IsFastList(request, rank_, size_)) {
    const absl::Status valid = Validate(request, rank_, size_);
    if (!valid.ok()) return Refuse(collective, valid, timeout);
  }
  if (options.async) {
    const Completion completion = NewCompletion();
    const absl::Status status =
        Enqueue(collective, timeout,
                std::make_shared<AsyncCall>(engine_, request, options.packing),
                completion);
    return status.ok() ? completion.work() : Work(status);
  }
  return Work(RunHere(collective, timeout, kLong, [&] {
    return RunPacked(engine_, runner_, request, options.packing);
  }));
}

absl::Status Sequencer::Run(const EvenCall& call, absl::Duration timeout) {
  return RunHere(call.descriptor.collective, timeout,
                 std::max(call.in.size(), call.out.size()),
                 [&] { return runner_.Run(call); });
}

Work Sequencer::Refuse(Collective collective, const absl::Status& reason,
                       absl::Duration timeout) {
  const auto error = [=, this](int64_t sequence) {
    return errors_.Annotate(Label(collective, sequence), reason);
  };
  const Completion told = NewCompletion();
  const auto refusal = std::make_shared<Refusal>(
      collective, reason, [=, this](int64_t sequence) {
        told.Finish(CatchOutOfMemory([&] { return error(sequence); }),
                    callbacks_);
      });
  const absl::Status status = Enqueue(collective, timeout, refusal,
                                      NewCompletion(), &refusal->sequence);
  if (!status.ok()) return Work(status);
  const DeviceBackend* const device = backend_.device_backend();
  return device != nullptr && device->shared() ? told.work()
                                               : Work(error(refusal->sequence));
}

absl::Status Sequencer::Enqueue(Collective collective, absl::Duration timeout,
                                std::shared_ptr<Task> task,
                                Completion completion, int64_t* sequence) {
  if (errors_.failed()) return errors_.Error(Label(collective, issued_ + 1));

  MutexLock lock(queue_mutex_);
  const Ticket ticket = {++issued_, collective};
  if (sequence != nullptr) *sequence = ticket.sequence;
  absl::Status posted = CatchOutOfMemory([&] {
    return queue_->Post([this, ticket, timeout, task = std::move(task),
                         completion = std::move(completion)]() mutable {
      const absl::Status status = RunQueued(ticket, timeout, *task);
      task = nullptr;
      completion.Finish(status, callbacks_);
    });
  });
  lock.Unlock();
  if (posted.ok()) return posted;
  errors_.Fail(Name(collective), posted);
  return RunInTurn(ticket, timeout, kLong, [&] { return posted; });
}

absl::Status Sequencer::RunQueued(Ticket ticket, absl::Duration timeout,
                                  Task& task) {
  absl::Status status;
  const auto run = [&] {
    status =
        RunInTurn(ticket, timeout, kLong, [&] { return task.Run(runner_); });
    task.Settle();
    return absl::OkStatus();
  };
  if (task.blocks() || backend_.blocks()) {
    const absl::Status lent = engine_.RunBlocking(run);
    if (lent.ok()) return status;
    // With the group failed, the task does not block.
    errors_.Fail(Name(ticket.collective), lent);
  }
  run().IgnoreError();
  return status;
}

absl::Status Sequencer::RunAhead(
    int64_t sequence, absl::FunctionRef<absl::Status(Runner&)> check) {
  engine_.Await(
      [&] {
        return std::max<int64_t>(finished_.load().sequence, checked_) >=
               sequence - 1;
      },
      {.queue = queue_.get()});
  WEFT_RETURN_IF_ERROR(CatchOutOfMemory(
      [&] { return errors_.failed() ? BackendAborted() : check(runner_); }));
  checked_ = sequence;
  engine_.Notify();
  return absl::OkStatus();
}

void Sequencer::CheckQuorum() {
  const MutexLock lock(mutex_);
  const Ticket running = started_.load();
  if (running.sequence > last_possible_.load()) {
    errors_.FailWithout(Label(running.collective, running.sequence), leaver_);
  }
}

int64_t Sequencer::Drain() {
  queue_->Drain();
  return issued_;
}

void Sequencer::OnFarewell(int rank, int64_t collectives) {
  {
    const MutexLock lock(mutex_);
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
                 .duration = absl::FromChrono(CallTime(kLong) - start)};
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
