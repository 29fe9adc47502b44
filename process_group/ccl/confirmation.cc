#include "weft/process_group/ccl/confirmation.h"

#include <atomic>

#include "absl/container/inlined_vector.h"
#include "absl/memory/memory.h"
#include "weft/base/status_macros.h"
#include "weft/tensor/device/buffer_pool.h"

namespace weft::ccl {
namespace {

// A library's buffers hold the bytes of its last few calls at most.
constexpr size_t kTokens = 1024;

// Odd, so that no sum that lacks some of them is right. Scrambled, so that no
// partial sum of one call's is the whole sum of another's.
uint64_t Token(uint64_t index) {
  uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 31)) * 0xd6e8feb86659fd93;
  return (bits ^ (bits >> 29)) | 1;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Confirmation>> Confirmation::Create(
    Device& device, int ranks) {
  using enum BufferPool::Memory;
  const std::shared_ptr<BufferPool> pool = BufferPool::Of(device);
  WEFT_ASSIGN_OR_RETURN(auto pinned,
                        pool->Take(kPinned, (kTokens + 1) * sizeof(uint64_t)));
  WEFT_ASSIGN_OR_RETURN(auto sum, pool->Take(kDevice, sizeof(uint64_t)));
  auto made = absl::WrapUnique(
      new Confirmation(ranks, std::move(pinned), std::move(sum)));
  for (size_t i = 0; i < kTokens; ++i) made->tokens()[i] = Token(i);
  made->tokens()[kTokens] = 0;
  // The block may hold another communicator's sum.
  WEFT_RETURN_IF_ERROR(
      device.Copy(made->verdict(), made->sum_.get(), sizeof(uint64_t)));
  return made;
}

absl::Status Confirmation::Queue(Library& library, void* comm, Stream& stream,
                                 bool queued, Stream::Ranges results) {
  const size_t index = calls_++ % kTokens;
  absl::Status status;
  if (queued) {
    status = library.AllReduce({comm, stream.native_handle()}, tokens() + index,
                               sum_.get(), 1, DType::kUint64, ReduceOp::kSum);
  }
  absl::InlinedVector<MutableBytes, 5> ranges(results.begin(), results.end());
  ranges.emplace_back(verdict(), 1);
  status.Update(stream.PoisonUnless(static_cast<uint64_t*>(sum_.get()),
                                    Token(index) * ranks_, ranges));
  return status;
}

void Confirmation::Withdraw() {
  for (size_t i = 0; i < kTokens; ++i) std::atomic_ref(tokens()[i]).store(0);
}

bool Confirmation::failed() const {
  return std::atomic_ref(*verdict()).load() != std::byte{0};
}

std::byte* Confirmation::verdict() const {
  return reinterpret_cast<std::byte*>(tokens() + kTokens);
}

}  // namespace weft::ccl
