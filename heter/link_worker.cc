#include "weft/heter/link_worker.h"

#include "absl/strings/str_cat.h"

namespace weft::heter {

void Courier::Note(const absl::Status& status) {
  if (status.ok()) return;
  status_.Update(status);
  owner_.AbortAll();
}

void Courier::Post(absl::AnyInvocable<absl::Status()> step) {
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

void Courier::RecordSteps(Journal& journal, std::string_view inside,
                          std::string_view across) {
  journal_ = &journal;
  lanes_[kInside] = journal.AddLane(absl::StrCat("inside, on ", inside));
  lanes_[kAcross] = journal.AddLane(absl::StrCat("across, on ", across));
}

absl::Status Courier::Record(Side side, const char* name, int64_t chunk,
                             absl::FunctionRef<absl::Status()> step) {
  if (journal_ == nullptr) return step();
  const int64_t entry = journal_->StartStep(lanes_[side], name, chunk);
  absl::Status status = step();
  journal_->FinishStep(entry, status.ok());
  return status;
}

absl::Status Courier::AwaitAllBut(int steps) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return unfinished_ <= steps || !status_.ok(); });
  return status_;
}

absl::Status Courier::Join(const absl::Status& own) {
  std::unique_lock lock(mutex_);
  Note(own);
  changed_.wait(lock, [&] { return unfinished_ == 0; });
  return status_;
}

}  // namespace weft::heter
