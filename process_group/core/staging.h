// Runs an accelerator's memory through collectives that take host memory.
//
// A call goes a window at a time, so that the pinned memory is bounded. While
// one window is on the wire, the next is copied out and the last copied back.
// Each window is a collective of its own, so the ranks that do not stage must
// cut the call alike: they use this class too, with no device.

#ifndef WEFT_PROCESS_GROUP_CORE_STAGING_H_
#define WEFT_PROCESS_GROUP_CORE_STAGING_H_

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "weft/process_group/collectives.h"
#include "weft/tensor/device.h"

namespace weft {

// Cheap to make for each call.
class Staging final : public Collectives {
 public:
  // With a null `device`, memory goes to `next` as it is.
  Staging(Collectives& next, int rank, int size, Device* device)
      : next_(next), rank_(rank), size_(size), device_(device) {}

  absl::Status Copy(Bytes from, std::byte* to) override;
  absl::Status Broadcast(MutableBytes data, int root) override;
  absl::Status AllGather(Bytes in, absl::Span<const MutableBytes> out) override;
  absl::Status AllToAll(absl::Span<const Bytes> in,
                        absl::Span<const MutableBytes> out,
                        size_t longest) override;
  absl::Status Exchange(absl::Span<const Outgoing> sends,
                        absl::Span<const Incoming> receives) override;
  absl::Status ReduceScatter(absl::Span<const Bytes> in, MutableBytes out,
                             const Reduction& reduction) override;
  absl::Status ReduceTo(int root, Bytes in, MutableBytes out,
                        const Reduction& reduction) override;

 private:
  // What one window reads and writes. No window is larger than the first.
  struct Memory {
    std::vector<Bytes> in;
    std::vector<MutableBytes> out;
  };
  using Cut = absl::FunctionRef<Memory(size_t window)>;
  using Carry = absl::FunctionRef<absl::Status(size_t window, const Memory&)>;

  absl::Status Run(size_t windows, Cut cut, Carry carry);
  absl::Status RunStaged(size_t windows, Cut cut, Carry carry);

  // Runs windows of `size` bytes of each piece.
  absl::Status RunPieces(absl::Span<const Bytes> in,
                         absl::Span<const MutableBytes> out, size_t longest,
                         size_t size, Carry carry);

  Collectives& next_;
  const int rank_;
  const int size_;
  Device* const device_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_STAGING_H_
