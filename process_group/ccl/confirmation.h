// Keeps a stream from taking a failed collective's output for a result.
//
// An aborted kernel does not just stop. It skips its copies but still signals
// its peers, whose kernels then end with garbage and no error. So no rank can
// tell alone that a result is sound, and asking the others over the host would
// put the host between every collective and the kernel after it.
//
// Instead the ranks follow each collective with the sum of an 8-byte token. It
// lies in pinned memory, where the host clears it before it aborts. A kernel
// then poisons the outputs unless the sum is right, which takes the token of
// every rank, read after its part of the collective and before any abort. Each
// call has another token, so that stale bytes cannot pass for the sum.

#ifndef WEFT_PROCESS_GROUP_CCL_CONFIRMATION_H_
#define WEFT_PROCESS_GROUP_CCL_CONFIRMATION_H_

#include <cstdint>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "weft/process_group/ccl/library.h"
#include "weft/tensor/device.h"

namespace weft::ccl {

// One rank's part. Keep it until the stream is past what it has queued.
class Confirmation {
 public:
  // For a device that CanPoisonUnless().
  static absl::StatusOr<std::unique_ptr<Confirmation>> Create(Device& device,
                                                              int ranks);

  // Queues this rank's word on the collective before it, and the verdict. If
  // that collective was not `queued` whole, there is only the verdict. One
  // thread calls it at a time, with the device current.
  absl::Status Queue(Library& library, void* comm, Stream& stream, bool queued,
                     Stream::Ranges results);

  // These two may be called from any thread.

  // Makes each sum that has yet to read this rank's token come out wrong.
  void Withdraw();

  // Whether the device has poisoned some call's results.
  bool failed() const;

 private:
  Confirmation(int ranks, std::shared_ptr<void> pinned,
               std::shared_ptr<void> sum)
      : ranks_(ranks), pinned_(std::move(pinned)), sum_(std::move(sum)) {}

  // The tokens, and after them the byte that failed() reads.
  uint64_t* tokens() const { return static_cast<uint64_t*>(pinned_.get()); }
  std::byte* verdict() const;

  const int ranks_;
  const std::shared_ptr<void> pinned_;
  const std::shared_ptr<void> sum_;  // On the device.
  uint64_t calls_ = 0;
};

}  // namespace weft::ccl

#endif  // WEFT_PROCESS_GROUP_CCL_CONFIRMATION_H_
