// What keeps a forked child, such as a data loader, out of its parent's
// connections.
//
// Close-on-exec is not enough, since such a child never calls exec: its copy of
// a socket would keep a dead parent looking alive. And if it runs destructors
// on its way out, they must not wait for threads and locks that it lacks.

#ifndef WEFT_BASE_FORK_H_
#define WEFT_BASE_FORK_H_

#include <cstdint>
#include <utility>

#include "absl/functional/function_ref.h"

namespace weft {

// Remembers the process that made it. Thread-safe, and makes no system call.
class ForkDetector {
 public:
  ForkDetector();

  // Whether this is a copy that fork() made.
  bool inherited() const { return generation_ != forks; }

  // That led to this process. Written only in a new child, which has one
  // thread.
  static inline uint64_t forks = 0;

 private:
  uint64_t generation_;
};

// Disposes of an inherited object without running its destructor.
template <typename T>
void Abandon(T object) {
  union Holder {
    ~Holder() {}  // NOLINT(modernize-use-equals-default): that would delete it.
    T held;
  };
  const Holder holder{std::move(object)};
}

// Owns a file descriptor, which fork() closes in the child.
class CloseOnForkDescriptor {
 public:
  // Calls `open` with forks held off, so it must not block. If it returns -1,
  // so does get(), and errno is kept.
  static CloseOnForkDescriptor Open(absl::FunctionRef<int()> open);

  CloseOnForkDescriptor() = default;
  CloseOnForkDescriptor(CloseOnForkDescriptor&& other) noexcept {
    *this = std::move(other);
  }
  CloseOnForkDescriptor& operator=(CloseOnForkDescriptor&& other) noexcept;
  ~CloseOnForkDescriptor() { Close(); }

  // -1 in a forked child, where the number may have been given out again.
  int get() const { return origin_.inherited() ? -1 : fd_; }

  void Close();

 private:
  int fd_ = -1;
  ForkDetector origin_;
};

}  // namespace weft

#endif  // WEFT_BASE_FORK_H_
