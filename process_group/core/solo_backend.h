// The backend of a group of one, which has nobody to talk to.

#ifndef WEFT_PROCESS_GROUP_CORE_SOLO_BACKEND_H_
#define WEFT_PROCESS_GROUP_CORE_SOLO_BACKEND_H_

#include <condition_variable>
#include <mutex>
#include <string>

#include "weft/process_group/backend.h"

namespace weft {

class SoloBackend final : public Backend {
 public:
  SoloBackend() : Backend(0, 1) {}

  std::string name() const override { return "solo"; }

  absl::Status Transfer(Channel, absl::Span<const Outgoing>,
                        absl::Span<const Incoming>) override {
    return absl::OkStatus();
  }

  absl::Status Listen(LetterHandler) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return aborted_; });
    return BackendAborted();
  }

  void Abort() override {
    std::lock_guard lock(mutex_);
    aborted_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool aborted_ = false;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_SOLO_BACKEND_H_
