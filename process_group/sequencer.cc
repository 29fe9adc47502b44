#include "weft/process_group/sequencer.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

namespace weft {
namespace {

std::string Label(Collective collective, int64_t sequence) {
  return absl::StrCat(Name(collective), " #", sequence);
}

// A request that outlives its call. Holding the tensors keeps alive whatever
// memory they own.
class SavedRequest {
 public:
  explicit SavedRequest(const Request& request)
      : in_(request.in.begin(), request.in.end()),
        out_(request.out.begin(), request.out.end()),
        in_counts_(request.in_counts.begin(), request.in_counts.end()),
        out_counts_(request.out_counts.begin(), request.out_counts.end()),
        request_(request) {}

  Request get() const {
    Request request = request_;
    request.in = in_;
    request.out = out_;
    request.in_counts = in_counts_;
    request.out_counts = out_counts_;
    return request;
  }

 private:
  std::vector<Tensor> in_;
  std::vector<Tensor> out_;
  std::vector<int64_t> in_counts_;
  std::vector<int64_t> out_counts_;
  Request request_;
};

}  // namespace

Sequencer::Sequencer(Backend& backend, Health& health, Alarm& alarm,
                     SerialExecutor& callbacks)
    : rank_(backend.rank()),
      size_(backend.size()),
      health_(health),
      alarm_(alarm),
      callbacks_(callbacks),
      runner_(backend, health.members()) {}

Work Sequencer::Submit(const Request& request, bool async,
                       absl::Duration timeout) {
  const absl::Status valid = Validate(request, rank_, size_);
  const Collective collective = request.collective;
  std::unique_lock lock(mutex_);
  if (health_.failed())
    return Work(health_.Error(Label(collective, issued_ + 1)));
  const Ticket ticket = {++issued_, collective, timeout};

  if (!valid.ok()) {
    // The caller hears at once. The peers hear when the call's turn comes.
    (void)Enqueue(lock, ticket, [this, collective, valid] {
      return runner_.Refuse(collective, valid.message());
    });
    return Work(health_.Annotate(Label(collective, ticket.sequence), valid));
  }
  if (async) {
    return Enqueue(lock, ticket, [this, saved = SavedRequest(request)] {
      return runner_.Run(saved.get());
    });
  }
  return Work(RunInTurn(lock, ticket, [&] { return runner_.Run(request); }));
}

Work Sequencer::Enqueue(std::unique_lock<std::mutex>& lock,
                        const Ticket& ticket,
                        absl::AnyInvocable<absl::Status()> body) {
  const Completion completion;
  const absl::Status posted = worker_.Post([this, ticket, completion,
                                            body = std::move(body)]() mutable {
    std::unique_lock lock(mutex_);
    const absl::Status status = RunInTurn(lock, ticket, [&] { return body(); });
    lock.unlock();
    body = nullptr;
    completion.Finish(status, callbacks_);
  });
  if (posted.ok()) return completion.work();
  health_.Fail(Label(ticket.collective, ticket.sequence), posted);
  return Work(RunInTurn(lock, ticket, [&] { return absl::Status(posted); }));
}

absl::Status Sequencer::RunInTurn(std::unique_lock<std::mutex>& lock,
                                  const Ticket& ticket,
                                  absl::FunctionRef<absl::Status()> body) {
  turn_.wait(lock, [&] { return progress_.finished == ticket.sequence - 1; });
  progress_.started = ticket.sequence;
  running_ = ticket;
  deadline_ = DeadlineAfter(ticket.timeout);
  alarm_.Set(deadline_);
  CheckQuorum();
  lock.unlock();

  absl::Status status = health_.failed() ? BackendAborted() : body();
  if (!status.ok()) {
    const std::string label = Label(ticket.collective, ticket.sequence);
    if (absl::IsInvalidArgument(status)) {
      health_.Fail(label, status);
    } else {
      health_.FailWithSymptom(label, status);
    }
    status = health_.Interrupt(label);
  }

  lock.lock();
  progress_.finished = ticket.sequence;
  progress_.last_finished = ticket.collective;
  turn_.notify_all();
  return status;
}

void Sequencer::CheckQuorum() {
  if (progress_.started > last_possible_) {
    health_.Fail(Label(running_.collective, running_.sequence),
                 health_.HasLeft(leaver_));
  }
}

int64_t Sequencer::Drain() {
  worker_.Drain();
  std::lock_guard lock(mutex_);
  return issued_;
}

void Sequencer::OnFarewell(int rank, int64_t collectives) {
  std::lock_guard lock(mutex_);
  if (collectives >= last_possible_) return;
  leaver_ = rank;
  last_possible_ = collectives;
  CheckQuorum();
}

std::optional<Overdue> Sequencer::FindOverdue() {
  std::lock_guard lock(mutex_);
  if (progress_.started == progress_.finished) return std::nullopt;
  if (!HasPassed(deadline_)) {
    alarm_.Set(deadline_);
    return std::nullopt;
  }
  return Overdue{.operation = Label(running_.collective, running_.sequence),
                 .timeout = running_.timeout,
                 .sequence = running_.sequence};
}

Progress Sequencer::progress() {
  std::lock_guard lock(mutex_);
  return progress_;
}

}  // namespace weft
