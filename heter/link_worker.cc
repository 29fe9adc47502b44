#include "weft/heter/link_worker.h"

#include "absl/strings/str_cat.h"

namespace weft::heter {

void LinkWorker::Note(const absl::Status& status) {
  if (status.ok()) return;
  status_.Update(status);
  owner_.AbortAll();
}

void LinkWorker::Post(absl::AnyInvocable<absl::Status()> step) {
  std::lock_guard lock(mutex_);
  const absl::Status posted =
      thread_.Post([this, step = std::move(step)]() mutable {
        const absl::Status status = step();
        std::lock_guard lock(mutex_);
        Note(status);
        --unfinished_;
        changed_.notify_one();
      });
  if (posted.ok()) ++unfinished_;
  Note(posted);
}

void LinkWorker::RecordSteps(FlightRecorder& recorder, std::string_view inside,
                             std::string_view across) {
  recorder_ = &recorder;
  lanes_[kInside] = recorder.AddLane(absl::StrCat("inside, on ", inside));
  lanes_[kAcross] = recorder.AddLane(absl::StrCat("across, on ", across));
}

absl::Status LinkWorker::Record(Side side, const char* name, int64_t chunk,
                                absl::FunctionRef<absl::Status()> step) {
  if (recorder_ == nullptr) return step();
  const int64_t entry = recorder_->StartStep(lanes_[side], name, chunk);
  absl::Status status = step();
  recorder_->FinishStep(entry, status.ok());
  return status;
}

absl::Status LinkWorker::AwaitAllBut(int steps) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return unfinished_ <= steps || !status_.ok(); });
  return status_;
}

absl::Status LinkWorker::Join(const absl::Status& own) {
  std::unique_lock lock(mutex_);
  Note(own);
  changed_.wait(lock, [&] { return unfinished_ == 0; });
  return status_;
}

}  // namespace weft::heter
