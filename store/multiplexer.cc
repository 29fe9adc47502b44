#include "weft/store/multiplexer.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/status_macros.h"
#include "weft/base/thread.h"

namespace weft::store_internal {
namespace {

// How long a cancelled wait gives the service to say which keys are missing.
constexpr absl::Duration kCancelGrace = absl::Seconds(1);

WireWriter Begin(Op op, RequestId id) {
  WireWriter message;
  message.U8(static_cast<uint8_t>(op)).U64(id);
  return message;
}

}  // namespace

Multiplexer::Multiplexer(std::unique_ptr<Channel> channel, std::string name,
                         absl::Duration timeout)
    : channel_(std::move(channel)), name_(std::move(name)), timeout_(timeout) {}

Multiplexer::Request Multiplexer::NewRequest(Op op) {
  const RequestId id = ++last_id_;
  return {.id = id, .message = Begin(op, id)};
}

absl::StatusOr<std::string> Multiplexer::Call(const Request& request,
                                              absl::Duration wait) {
  WEFT_RETURN_IF_ERROR(CheckProcess());
  const bool waits = wait > absl::ZeroDuration();
  const absl::Duration limit = waits ? wait : timeout_;
  const Deadline deadline = DeadlineAfter(limit);
  PendingCall call;
  const auto answered = [&call] { return call.reply.has_value(); };

  MutexLock lock(mutex_);
  WEFT_RETURN_IF_ERROR(failure_);
  calls_.emplace(request.id, &call);
  lock.Unlock();
  // A channel that cannot send is about to fail reading too. Leaving the
  // verdict to the reader delivers all that came before the break.
  channel_->Send(request.message.view(), deadline).IgnoreError();
  lock.Lock();
  Await(call.wake, deadline, answered);
  if (waits && !answered() && failure_.ok()) {
    lock.Unlock();
    SendCancel(request.id);
    lock.Lock();
    Await(call.wake, DeadlineAfter(std::min(kCancelGrace, timeout_)), answered);
  }
  calls_.erase(request.id);

  if (!call.reply.has_value()) {
    WEFT_RETURN_IF_ERROR(failure_);
    return absl::DeadlineExceededError(absl::StrCat(
        "no answer from ", name_, " in ", absl::FormatDuration(limit),
        "; check that the process that serves it is running"));
  }
  if (waits && absl::IsDeadlineExceeded(call.reply->status())) {
    return absl::DeadlineExceededError(
        absl::StrCat("after ", absl::FormatDuration(wait), ", ",
                     call.reply->status().message()));
  }
  return *std::move(call.reply);
}

absl::Status Multiplexer::AddWatch(RequestId id, std::string_view prefix,
                                   Watcher watcher) {
  WEFT_RETURN_IF_ERROR(CheckProcess());
  const MutexLock lock(mutex_);
  WEFT_RETURN_IF_ERROR(failure_);
  if (!watcher_thread_.joinable()) {
    // The thread shares ownership, since a watcher may destroy the store.
    WEFT_ASSIGN_OR_RETURN(
        watcher_thread_, StartThread("weft-watch", [self = shared_from_this()] {
          self->RunWatchers();
        }));
    watcher_thread_id_ = watcher_thread_.get_id();
  }
  watches_[id] = {.prefix = std::string(prefix),
                  .watcher = std::make_shared<Watcher>(std::move(watcher))};
  return absl::OkStatus();
}

void Multiplexer::RemoveWatch(RequestId id) {
  if (inherited()) return;
  MutexLock lock(mutex_);
  // Destroyed after the unlock: what a watcher holds may call the store.
  const auto removed = watches_.extract(id);
  if (std::this_thread::get_id() != watcher_thread_id_) {
    while (running_watch_ == id) watcher_returned_.Wait(mutex_);
  }
  const bool connected = failure_.ok();
  lock.Unlock();
  if (connected) SendCancel(id);
}

void Multiplexer::Close() {
  if (inherited()) return;
  const MutexLock lock(mutex_);
  closed_ = true;
  Fail(absl::CancelledError(
      absl::StrCat("this client of ", name_, " has been closed")));
}

void Multiplexer::Shutdown() {
  if (inherited()) return;
  Close();
  MutexLock lock(mutex_);
  std::jthread thread = std::move(watcher_thread_);
  const bool from_watcher = std::this_thread::get_id() == watcher_thread_id_;
  lock.Unlock();
  if (from_watcher) {
    thread.detach();
  } else if (thread.joinable()) {
    thread.join();
  }
}

absl::Status Multiplexer::MalformedReply() const {
  return absl::DataLossError(absl::StrCat(name_, " sent a malformed message"));
}

absl::Status Multiplexer::CheckProcess() const {
  if (!inherited()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("this client of ", name_,
                   " belongs to the parent process; a forked child must make "
                   "its own"));
}

void Multiplexer::SendCancel(RequestId id) {
  channel_->Send(Begin(Op::kCancel, id).view(), Deadline()).IgnoreError();
}

void Multiplexer::RunWatchers() {
  MutexLock lock(mutex_);
  while (!closed_ && (failure_.ok() || !reports_.empty())) {
    Await(report_arrived_, Never(), [this] {
      mutex_.AssertHeld();
      return !reports_.empty();
    });
    if (reports_.empty()) continue;
    const Report report = std::move(reports_.front());
    reports_.pop_front();
    RunWatcher(report.watch, [&report](const Watcher& watcher) {
      if (watcher.on_change) watcher.on_change(report.key, report.value);
    });
  }
  const absl::Status why = failure_;
  // A watcher may remove any watch, so no iterator is kept across one.
  for (auto next = watches_.begin(); next != watches_.end();) {
    const RequestId id = next->first;
    RunWatcher(id, [&why](const Watcher& watcher) {
      if (watcher.on_lost) watcher.on_lost(why);
    });
    next = watches_.upper_bound(id);
  }
}

void Multiplexer::RunWatcher(RequestId id,
                             absl::FunctionRef<void(const Watcher&)> run) {
  const auto found = watches_.find(id);
  if (closed_ || found == watches_.end() || !found->second.accepted) return;
  // A copy, since the watcher may remove itself.
  std::shared_ptr<const Watcher> watcher = found->second.watcher;
  running_watch_ = id;
  mutex_.unlock();
  run(*watcher);
  watcher.reset();
  mutex_.lock();
  running_watch_ = 0;
  watcher_returned_.NotifyAll();
}

void Multiplexer::Await(CondVar& wake, Deadline deadline,
                        absl::FunctionRef<bool()> done) {
  while (!done() && failure_.ok() && !HasPassed(deadline)) {
    if (reading_) {
      const auto place = sleepers_.insert(sleepers_.end(), &wake);
      wake.WaitUntil(mutex_, deadline);
      sleepers_.erase(place);
      continue;
    }
    reading_ = true;
    mutex_.unlock();
    const absl::StatusOr<std::string_view> message =
        channel_->Receive(deadline);
    mutex_.lock();
    reading_ = false;
    if (message.ok()) {
      Route(*message);
    } else if (!absl::IsDeadlineExceeded(message.status())) {
      Fail(absl::UnavailableError(absl::StrCat(
          "lost ", name_, " (", message.status().message(),
          "); check whether the process that serves it has exited")));
    }
  }
  // If the one woken is leaving too, it comes through here and wakes the next.
  if (!reading_ && !sleepers_.empty()) sleepers_.front()->NotifyOne();
}

void Multiplexer::Route(std::string_view message) {
  if (!failure_.ok()) return;
  WireReader reader(message);
  const auto kind = static_cast<Kind>(reader.U8());
  const RequestId id = reader.U64();

  if (kind == Kind::kKeySet || kind == Kind::kKeyDeleted) {
    Report report{.watch = id, .key = std::string(reader.Bytes())};
    if (kind == Kind::kKeySet) report.value = reader.Bytes();
    if (!reader.done()) return Fail(MalformedReply());
    const auto watch = watches_.find(id);
    if (watch == watches_.end()) return;  // It has just ended.
    report.key.insert(0, watch->second.prefix);
    reports_.push_back(std::move(report));
    report_arrived_.NotifyOne();
    return;
  }

  absl::StatusOr<std::string> reply;
  if (kind == Kind::kResult) {
    reply = std::string(reader.Rest());
    // Here and not in the caller, which may wake after the first reports.
    if (const auto watch = watches_.find(id); watch != watches_.end()) {
      watch->second.accepted = true;
    }
  } else {
    const auto code = static_cast<absl::StatusCode>(reader.U8());
    if (kind != Kind::kError || code == absl::StatusCode::kOk) {
      return Fail(MalformedReply());
    }
    reply = absl::Status(code, reader.Bytes());
  }
  if (!reader.done()) return Fail(MalformedReply());
  // The call is gone if it gave up.
  if (const auto call = calls_.find(id); call != calls_.end()) {
    call->second->reply = std::move(reply);
    call->second->wake.NotifyOne();
  }
}

void Multiplexer::Fail(const absl::Status& why) {
  if (!failure_.ok()) return;
  failure_ = why;
  channel_->Close();
  for (CondVar* sleeper : sleepers_) sleeper->NotifyOne();
}

}  // namespace weft::store_internal
