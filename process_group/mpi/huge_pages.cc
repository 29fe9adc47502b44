#include "weft/process_group/mpi/huge_pages.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <vector>

#include "weft/process_group/core/scratch.h"

namespace weft::mpi {
namespace {

constexpr size_t kPage = 4 << 10;
constexpr size_t kHugePage = 2 << 20;

}  // namespace

struct HugePages::Buffers {
  std::unique_ptr<void, void (*)(void*)> memory{nullptr, std::free};
  std::vector<std::atomic<bool>> lent;
};

HugePages::HugePages(size_t count, size_t pages)
    : capacity_(pages * kHugePage / count / kPage * kPage),
      buffers_(std::make_shared<Buffers>()) {
  buffers_->memory.reset(std::aligned_alloc(kHugePage, pages * kHugePage));
  if (buffers_->memory == nullptr) return;
  madvise(buffers_->memory.get(), pages * kHugePage, MADV_HUGEPAGE);
  buffers_->lent = std::vector<std::atomic<bool>>(count);
}

std::shared_ptr<std::byte> HugePages::Borrow(size_t size) const {
  auto* const start = static_cast<std::byte*>(buffers_->memory.get());
  for (size_t i = 0; i < buffers_->lent.size(); ++i) {
    if (kPageSkew + size > capacity_ || buffers_->lent[i].exchange(true))
      continue;
    return {start + i * capacity_ + kPageSkew,
            [buffers = buffers_, i](std::byte*) { buffers->lent[i] = false; }};
  }
  const auto scratch = std::make_shared<Scratch>();
  return {scratch, scratch->Get(size).data()};
}

}  // namespace weft::mpi
