// Copies between a rank's own memory and what it shares.

#ifndef WEFT_PROCESS_GROUP_CORE_COPY_H_
#define WEFT_PROCESS_GROUP_CORE_COPY_H_

#include <cstddef>

#include "weft/process_group/bytes.h"

namespace weft {

namespace copy_internal {
void CopyLong(Bytes from, std::byte* to, Bytes ahead, bool streams);
void Flush();

// Below this, memcpy uses vectors too.
inline constexpr size_t kLong = 1024;
}  // namespace copy_internal

// CopyBytes in vector loads and stores. For long copies memcpy turns to string
// instructions, which are slower on lines that another core has. Meanwhile it
// fetches `ahead`, which the caller will read next.
inline void CopyInVectors(Bytes from, std::byte* to, Bytes ahead = {}) {
  if (from.size() < copy_internal::kLong) return CopyBytes(from, to);
  copy_internal::CopyLong(from, to, ahead, /*streams=*/false);
}

// The same around the cache, where the processor can.
void CopyAroundCache(Bytes from, std::byte* to, Bytes ahead);

// Writes one call's output, piece by piece. An output too large to stay in
// cache goes around it, which saves reading each line before overwriting it.
// Other threads may see such an output only once this has been destroyed.
class OutputWriter {
 public:
  // `size` is that of the whole output. In place, its lines have just been read
  // anyway.
  OutputWriter(size_t size, bool in_place)
      : large_(size > kLargestCached), streams_(large_ && !in_place) {}
  OutputWriter(const OutputWriter&) = delete;
  OutputWriter& operator=(const OutputWriter&) = delete;
  ~OutputWriter() {
    if (streams_) copy_internal::Flush();
  }

  bool large() const { return large_; }

  // As CopyInVectors. Only a large call heeds `ahead`.
  void Write(Bytes from, std::byte* to, Bytes ahead = {}) const {
    if (from.size() < copy_internal::kLong) return CopyBytes(from, to);
    copy_internal::CopyLong(from, to, large_ ? ahead : Bytes(), streams_);
  }

 private:
  // About one core's share of a server's last-level cache.
  static constexpr size_t kLargestCached = 4 << 20;

  const bool large_;
  const bool streams_;
};

}  // namespace weft

#endif  // WEFT_PROCESS_GROUP_CORE_COPY_H_
