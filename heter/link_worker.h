// Runs the steps that cross between parts on a thread of their own, while the
// caller gets on with the steps inside its part.

#ifndef WEFT_HETER_LINK_WORKER_H_
#define WEFT_HETER_LINK_WORKER_H_

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <string_view>
#include <utility>

#include "absl/functional/any_invocable.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "weft/base/thread.h"
#include "weft/process_group/backend.h"
#include "weft/process_group/core/flight_recorder.h"

namespace weft::heter {

// For one caller at a time. If either side fails, `owner` is aborted, so that
// the other side stops too.
class LinkWorker {
 public:
  LinkWorker(const char* name, Backend& owner) : owner_(owner), thread_(name) {}

  // Starts the thread ahead of the first step.
  absl::Status Start() { return thread_.Start(); }

  void Post(absl::AnyInvocable<absl::Status()> step);

  // Waits until at most `steps` are unfinished, or one has failed.
  absl::Status AwaitAllBut(int steps);

  // Waits for all steps, given how the caller's own side ended. Returns the
  // first error of either.
  absl::Status Join(const absl::Status& own);

  // Gives each side a lane in `flight recorder`, named after what carries it.
  void RecordSteps(FlightRecorder& recorder, std::string_view inside,
                   std::string_view across);

  // Runs a step of either side on this thread, and notes it in the flight
  // recorder.
  enum Side : uint8_t { kInside, kAcross };
  absl::Status Record(Side side, const char* name, int64_t chunk,
                      absl::FunctionRef<absl::Status()> step);

 private:
  void Note(const absl::Status& status);

  Backend& owner_;
  FlightRecorder* recorder_ = nullptr;
  int lanes_[2] = {};
  std::mutex mutex_;
  std::condition_variable changed_;
  int unfinished_ = 0;
  absl::Status status_;
  SerialExecutor thread_;
};

}  // namespace weft::heter

#endif  // WEFT_HETER_LINK_WORKER_H_
