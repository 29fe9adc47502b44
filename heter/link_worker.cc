#include "weft/heter/link_worker.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/base/out_of_memory.h"
#include "weft/process_group/core/engine.h"
#include "weft/process_group/core/flight_recorder.h"

namespace weft::heter {

void LinkWorker::Bind(const GroupContext& context, const Backend& inner,
                      const Backend& cross) {
  context_ = context;
  cross_blocks_ = cross.blocks();
  queue_ = std::make_shared<TaskQueue>(*context.engine);
  lanes_[kInside] =
      context.recorder->AddLane(absl::StrCat("inside, on ", inner.name()));
  lanes_[kAcross] =
      context.recorder->AddLane(absl::StrCat("across, on ", cross.name()));
}

void LinkWorker::Note(const absl::Status& status) {
  if (status.ok() || failing_.exchange(true)) return;
  error_ = status;
  failed_ = true;
  owner_.AbortAll();
}

void LinkWorker::Post(absl::AnyInvocable<absl::Status()> step) {
  ++unfinished_;
  auto task = [this, step = std::move(step)]() mutable {
    Engine& engine = *context_.engine;
    // Older Abseil's FunctionRef takes only what it can call as const.
    const auto run = [&step] { return step(); };
    Note(cross_blocks_ ? engine.RunBlocking(run) : CatchOutOfMemory(run));
    --unfinished_;
    engine.Notify();
  };
  const absl::Status posted =
      CatchOutOfMemory([&] { return queue_->Post(std::move(task)); });
  if (!posted.ok()) --unfinished_;
  Note(posted);
}

absl::Status LinkWorker::Record(Side side, const char* name, int64_t chunk,
                                absl::FunctionRef<absl::Status()> step) {
  const int64_t entry = context_.recorder->StartStep(lanes_[side], name, chunk);
  absl::Status status = step();
  context_.recorder->FinishStep(entry, status.ok());
  return status;
}

absl::Status LinkWorker::AwaitAllBut(int steps) {
  context_.engine->Await([&] { return unfinished_ <= steps || failed_; },
                         {.queue = queue_.get()});
  return failed_ ? error_ : absl::OkStatus();
}

absl::Status LinkWorker::Join(const absl::Status& own) {
  Note(own);
  context_.engine->Await([&] { return unfinished_ == 0; },
                         {.queue = queue_.get()});
  return error_;
}

}  // namespace weft::heter
