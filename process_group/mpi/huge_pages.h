// A few buffers on huge pages, which a job lends to its groups.
//
// Within a host, MPI has the kernel copy a message out of the sender's memory,
// which first looks up and pins each page. A huge page makes that one step.

#ifndef WEFT_PROCESS_GROUP_MPI_HUGE_PAGES_H_
#define WEFT_PROCESS_GROUP_MPI_HUGE_PAGES_H_

#include <cstddef>
#include <memory>

namespace weft::mpi {

// Thread-safe. A page takes memory only once it has been used.
class HugePages {
 public:
  // `count` buffers share `pages` pages of 2 MiB.
  HugePages(size_t count, size_t pages);

  // Lends `size` bytes for as long as the result lives, which may be longer
  // than this does. If no buffer is free or large enough, they are ordinary
  // working memory. Throws std::bad_alloc.
  std::shared_ptr<std::byte> Borrow(size_t size) const;

 private:
  struct Buffers;

  const size_t capacity_;  // Of each buffer.
  const std::shared_ptr<Buffers> buffers_;
};

}  // namespace weft::mpi

#endif  // WEFT_PROCESS_GROUP_MPI_HUGE_PAGES_H_
