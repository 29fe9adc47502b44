// Runs the steps that cross between parts as tasks of the engine, while the
// caller gets on with the steps inside its part.

#ifndef WEFT_HETER_LINK_WORKER_H_
#define WEFT_HETER_LINK_WORKER_H_

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "weft/process_group/backend.h"

namespace weft {
class TaskQueue;
}  // namespace weft

namespace weft::heter {

// For one caller at a time. If either side fails, `owner` is aborted, so that
// the other side stops too.
class LinkWorker {
 public:
  explicit LinkWorker(Backend& owner) : owner_(owner) {}

  // Also gives each side a lane in the flight recorder, named after its
  // backend.
  void Bind(const GroupContext& context, const Backend& inner,
            const Backend& cross);

  // It throws nothing: errors come from the next two.
  void Post(absl::AnyInvocable<absl::Status()> step);

  // Waits until at most `steps` are unfinished, or one has failed.
  absl::Status AwaitAllBut(int steps);

  // Waits for all steps, given how the caller's own side ended. Returns the
  // first error of either.
  absl::Status Join(const absl::Status& own);

  // Runs a step of either side here, and notes it in the flight recorder.
  enum Side : uint8_t { kInside, kAcross };
  absl::Status Record(Side side, const char* name, int64_t chunk,
                      absl::FunctionRef<absl::Status()> step);

 private:
  void Note(const absl::Status& status);

  Backend& owner_;
  GroupContext context_;
  bool cross_blocks_ = false;
  int lanes_[2] = {};
  std::shared_ptr<TaskQueue> queue_;

  std::atomic<int> unfinished_ = 0;
  // The first to set `failing_` writes the error, and then sets `failed_`.
  std::atomic<bool> failing_ = false;
  std::atomic<bool> failed_ = false;
  absl::Status error_;
};

}  // namespace weft::heter

#endif  // WEFT_HETER_LINK_WORKER_H_
