// memcpy on several cores. One core of a server moves about a fifth of what a
// PCIe 5 link carries, so alone it would set the pace of a staged copy.

#ifndef WEFT_TENSOR_PARALLEL_COPY_H_
#define WEFT_TENSOR_PARALLEL_COPY_H_

#include <atomic>
#include <cstddef>
#include <thread>
#include <vector>

#include "weft/base/mutex.h"

namespace weft {

// Thread-safe. Its helpers start with the first large copy, and sleep between
// bursts of them.
class ParallelCopier {
 public:
  // One for each core that this thread may run on, up to 8.
  static int DefaultThreads();

  // `threads` counts the caller of Copy().
  explicit ParallelCopier(int threads = DefaultThreads()) : threads_(threads) {}
  ~ParallelCopier();

  // As memcpy, but the pointers may be null if there are no bytes. The caller
  // does whatever no helper takes, so a late or missing one costs only time.
  void Copy(const void* from, void* to, size_t bytes);

 private:
  void StartHelpers() ABSL_EXCLUSIVE_LOCKS_REQUIRED(copy_mutex_);
  void Help();
  void CopyPieces();

  const int threads_;

  // Held for a whole copy. A helper reads the three fields only between
  // claiming a piece and finishing it, when they cannot change.
  Mutex copy_mutex_;
  const std::byte* from_ = nullptr;
  std::byte* to_ = nullptr;
  size_t bytes_ = 0;
  std::atomic<size_t> unclaimed_ = 0;
  std::atomic<size_t> unfinished_ = 0;

  Mutex sleep_mutex_;
  CondVar wake_;
  bool stopping_ ABSL_GUARDED_BY(sleep_mutex_) = false;
  std::vector<std::jthread> helpers_ ABSL_GUARDED_BY(copy_mutex_);
};

}  // namespace weft

#endif  // WEFT_TENSOR_PARALLEL_COPY_H_
