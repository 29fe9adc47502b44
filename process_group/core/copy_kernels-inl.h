// The loops of copy.cc, which includes this file once for each instruction set,
// so it has no include guard.

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "hwy/highway.h"
#include "weft/process_group/bytes.h"

HWY_BEFORE_NAMESPACE();
namespace weft::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces): only copy.cc includes this.

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kLinesInStep = 4;
constexpr size_t kStep = kLinesInStep * kCacheLine;

template <bool kStreams>
HWY_INLINE void CopyStep(const std::byte* from, std::byte* to) {
  const hn::CappedTag<uint64_t, kCacheLine / sizeof(uint64_t)> d;
  const hn::Repartition<uint8_t, decltype(d)> bytes;
  HWY_UNROLL(16)
  for (size_t at = 0; at < kStep; at += d.MaxBytes()) {
    const auto v = hn::BitCast(
        d, hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from + at)));
    if constexpr (kStreams) {
      hn::Stream(v, d, reinterpret_cast<uint64_t*>(to + at));
    } else {
      hn::Store(hn::BitCast(bytes, v), bytes,
                reinterpret_cast<uint8_t*>(to + at));
    }
  }
}

// `ahead` is fetched from four places at once. A core reads memory nearly twice
// as fast that way, since each new page stalls only one of them.
template <bool kStreams>
HWY_INLINE void CopySteps(Bytes from, std::byte* to, Bytes ahead) {
  const size_t head =
      std::min(-reinterpret_cast<uintptr_t>(to) % kCacheLine, from.size());
  CopyBytes(from.first(head), to);
  const size_t quarter = ahead.size() / kStep * kCacheLine;
  size_t at = head;
  for (size_t fetched = 0; from.size() - at >= kStep; at += kStep) {
    if (fetched < quarter) {
      for (size_t i = 0; i < kLinesInStep; ++i) {
        __builtin_prefetch(ahead.data() + i * quarter + fetched, 0, 2);
      }
      fetched += kCacheLine;
    }
    CopyStep<kStreams>(from.data() + at, to + at);
  }
  CopyBytes(from.subspan(at), to + at);
}

void CopyLines(Bytes from, std::byte* to, Bytes ahead, bool streams) {
  if (streams) {
    CopySteps<true>(from, to, ahead);
  } else {
    CopySteps<false>(from, to, ahead);
  }
}

}  // namespace
}  // namespace weft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
