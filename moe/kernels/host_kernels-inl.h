// The loops over rows. host_kernels.cc includes this file once for each
// instruction set, so it has no include guard.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <vector>

#include "hwy/cache_control.h"
#include "hwy/highway.h"
#include "weft/moe/kernels.h"
#include "weft/moe/kernels/unaligned.h"
#include "weft/tensor/float16.h"

HWY_BEFORE_NAMESPACE();
namespace weft::moe::HWY_NAMESPACE {
namespace {  // NOLINT(google-build-namespaces): one file includes this.

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr int64_t kLine = 64;
constexpr int64_t kPrefetchedBytes = 8 * kLine;

// An output of this size will have left the cache before it is read, so it is
// written past the cache, which saves reading each line in first.
constexpr int64_t kStreamedBytes = 4 << 20;

const uint8_t* RowOf(const void* rows, int64_t row, int64_t bytes) {
  return static_cast<const uint8_t*>(rows) + row * bytes;
}

uint8_t* RowOf(void* rows, int64_t row, int64_t bytes) {
  return static_cast<uint8_t*>(rows) + row * bytes;
}

// Only whole cache lines are streamed: a partial one costs more than it saves.
void StreamBytes(const uint8_t* from, uint8_t* to, int64_t bytes) {
  const hn::ScalableTag<uint8_t> d;
  int64_t i =
      std::min<int64_t>(-reinterpret_cast<uintptr_t>(to) % kLine, bytes);
  if (i > 0) std::memcpy(to, from, i);
  for (; i + kLine <= bytes; i += kLine) {
    for (int64_t j = 0; j < kLine; j += hn::MaxLanes(d)) {
      hn::Stream(hn::LoadU(d, from + i + j), d, to + i + j);
    }
  }
  if (i < bytes) std::memcpy(to + i, from + i, bytes - i);
}

void RunPermute(const Permutation& p) {
  const IndexMap& map = p.map;
  const int64_t bytes = p.row_bytes;
  if (bytes == 0) return;
  const bool streams =
      bytes >= 8 * kLine &&
      (p.in_rounds || map.rows * map.slots * bytes >= kStreamedBytes);
  for (int64_t row = 0; row < map.rows; ++row) {
    for (int64_t slot = 0; slot < map.slots; ++slot) {
      const int32_t target = map.targets[row * map.slots + slot];
      if (target == kDropped || (target >= 0 && p.experts == nullptr)) continue;
      uint8_t* const to = target >= 0 ? RowOf(p.experts, target, bytes)
                                      : RowOf(p.onward, Onward(target), bytes);
      if (p.in == nullptr) {
        std::memset(to, 0, bytes);
      } else if (streams && (target >= 0 || !p.in_rounds)) {
        StreamBytes(RowOf(p.in, row, bytes), to, bytes);
      } else {
        std::memcpy(to, RowOf(p.in, row, bytes), bytes);
      }
    }
  }
  if (streams) hwy::FlushStream();
}

// Highway's emulation of float16 mistakes infinities and NaNs, so without the
// instructions that type goes one element at a time.
#if HWY_TARGET == HWY_SSE2 || defined(HWY_DISABLE_F16C)
template <typename T>
constexpr bool kVectorised = !std::is_same_v<T, Float16>;
#else
template <typename T>
constexpr bool kVectorised = true;
#endif

// Memory is addressed as bytes, so no misaligned pointer is formed.
template <typename Lane>
HWY_INLINE auto LoadLanes(const uint8_t* from) {
  using D = hn::Rebind<Lane, Floats>;
  return hn::BitCast(D(), hn::LoadU(hn::Repartition<uint8_t, D>(), from));
}

template <class V>
HWY_INLINE void StoreLanes(V v, uint8_t* to) {
  const hn::Repartition<uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::BitCast(bytes, v), bytes, to);
}

// The vector at element `i` of a row of T.
template <typename T>
HWY_INLINE Vector Widen(const uint8_t* row, int64_t i) {
  const Floats d;
  const uint8_t* const from = row + i * sizeof(T);
  if constexpr (std::is_same_v<T, float>) {
    return LoadLanes<float>(from);
  } else if constexpr (std::is_same_v<T, Float16>) {
    return hn::PromoteTo(d, LoadLanes<hwy::float16_t>(from));
  } else {
    const hn::RebindToUnsigned<Floats> words;
    return hn::BitCast(
        d, hn::ShiftLeft<16>(hn::PromoteTo(words, LoadLanes<uint16_t>(from))));
  }
}

template <typename T>
HWY_INLINE void Narrow(Vector v, uint8_t* row, int64_t i) {
  uint8_t* const to = row + i * sizeof(T);
  if constexpr (std::is_same_v<T, float>) {
    StoreLanes(v, to);
  } else if constexpr (std::is_same_v<T, Float16>) {
    StoreLanes(hn::DemoteTo(hn::Rebind<hwy::float16_t, Floats>(), v), to);
  } else {
    const hn::RebindToSigned<Floats> words;
    const auto bits = hn::BitCast(words, v);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto rounded = hn::IfThenElse(
        hn::RebindMask(words, hn::IsNaN(v)), hn::Set(words, 0x7FC0),
        hn::ShiftRight<16>(
            hn::Add(bits, hn::Add(odd, hn::Set(words, 0x7FFF)))));
    StoreLanes(hn::DemoteTo(hn::Rebind<int16_t, Floats>(), rounded), to);
  }
}

struct Term {
  const uint8_t* row;
  float weight;
  bool wide;  // A partial sum in float32, which has no weight.
};

// Holds four vectors of sums in registers while it walks the terms, so that
// memory is read and written once.
template <typename T>
void SumRow(const std::vector<Term>& terms, int64_t width, uint8_t* out,
            bool wide_out) {
  const Floats d;
  int64_t i = 0;
  for (; kVectorised<T> && i + 4 * kLanes <= width; i += 4 * kLanes) {
    Vector a = hn::Zero(d), b = a, c = a, e = a;
    for (const Term& term : terms) {
      if (term.wide) {
        a = hn::Add(a, Widen<float>(term.row, i));
        b = hn::Add(b, Widen<float>(term.row, i + kLanes));
        c = hn::Add(c, Widen<float>(term.row, i + 2 * kLanes));
        e = hn::Add(e, Widen<float>(term.row, i + 3 * kLanes));
      } else {
        // The processor's own prefetcher starts afresh on each page.
        hwy::Prefetch(term.row + i * sizeof(T) + kPrefetchedBytes);
        const Vector weight = hn::Set(d, term.weight);
        a = hn::Add(a, hn::Mul(weight, Widen<T>(term.row, i)));
        b = hn::Add(b, hn::Mul(weight, Widen<T>(term.row, i + kLanes)));
        c = hn::Add(c, hn::Mul(weight, Widen<T>(term.row, i + 2 * kLanes)));
        e = hn::Add(e, hn::Mul(weight, Widen<T>(term.row, i + 3 * kLanes)));
      }
    }
    if (wide_out) {
      Narrow<float>(a, out, i);
      Narrow<float>(b, out, i + kLanes);
      Narrow<float>(c, out, i + 2 * kLanes);
      Narrow<float>(e, out, i + 3 * kLanes);
    } else {
      Narrow<T>(a, out, i);
      Narrow<T>(b, out, i + kLanes);
      Narrow<T>(c, out, i + 2 * kLanes);
      Narrow<T>(e, out, i + 3 * kLanes);
    }
  }
  for (; i < width; ++i) {
    float sum = 0;
    for (const Term& term : terms) {
      sum += term.wide
                 ? ReadAt<float>(term.row, i)
                 : term.weight * static_cast<float>(ReadAt<T>(term.row, i));
    }
    wide_out ? WriteAt(out, i, sum) : WriteAt(out, i, T(sum));
  }
}

template <typename T>
void Unpermute(const WeightedSum& s) {
  const IndexMap& map = s.map;
  const auto row_bytes = [&](bool wide) -> int64_t {
    return s.width * (wide ? sizeof(float) : sizeof(T));
  };
  std::vector<Term> terms;
  for (int64_t row = 0; row < map.rows; ++row) {
    terms.clear();
    for (int64_t at = row * map.slots; at < (row + 1) * map.slots; ++at) {
      const int32_t target = map.targets[at];
      if (target >= 0) {
        terms.push_back({RowOf(s.experts, target, row_bytes(false)),
                         s.weights ? ReadAt<float>(s.weights, at) : 1, false});
      } else if (target != kDropped) {
        terms.push_back(
            {RowOf(s.onward, Onward(target), row_bytes(s.wide_onward)), 1,
             s.wide_onward});
      }
    }
    SumRow<T>(terms, s.width, RowOf(s.out, row, row_bytes(s.wide_out)),
              s.wide_out);
  }
}

// Writes `in` times `weight` to `out`, and returns `in` dot `expert`.
template <typename T>
float ScaleAndDot(const uint8_t* in, const uint8_t* expert, float weight,
                  int64_t width, uint8_t* out) {
  const Floats d;
  Vector products = hn::Zero(d);
  int64_t i = 0;
  for (; kVectorised<T> && i + kLanes <= width; i += kLanes) {
    const Vector gradient = Widen<T>(in, i);
    products = hn::Add(products, hn::Mul(gradient, Widen<T>(expert, i)));
    Narrow<T>(hn::Mul(hn::Set(d, weight), gradient), out, i);
  }
  float dot = hn::ReduceSum(d, products);
  for (; i < width; ++i) {
    const auto gradient = static_cast<float>(ReadAt<T>(in, i));
    dot += gradient * static_cast<float>(ReadAt<T>(expert, i));
    WriteAt(out, i, T(weight * gradient));
  }
  return dot;
}

template <typename T>
void Differentiate(const SumGradient& g) {
  const IndexMap& map = g.map;
  const int64_t bytes = g.width * sizeof(T);
  for (int64_t at = 0; at < map.rows * map.slots; ++at) {
    const int32_t target = map.targets[at];
    if (target < 0) continue;
    const float dot = ScaleAndDot<T>(RowOf(g.in, at / map.slots, bytes),
                                     RowOf(g.experts, target, bytes),
                                     ReadAt<float>(g.weights, at), g.width,
                                     RowOf(g.expert_gradients, target, bytes));
    for (int64_t slot = 0; slot < map.slots; ++slot) {
      WriteAt(g.weight_gradients, target * map.slots + slot,
              slot == at % map.slots ? dot : 0.0f);
    }
  }
}

void RunUnpermute(const WeightedSum& sum) {
  if (sum.dtype == DType::kBFloat16) return Unpermute<BFloat16>(sum);
  if (sum.dtype == DType::kFloat16) return Unpermute<Float16>(sum);
  Unpermute<float>(sum);
}

void RunDifferentiate(const SumGradient& g) {
  if (g.dtype == DType::kBFloat16) return Differentiate<BFloat16>(g);
  if (g.dtype == DType::kFloat16) return Differentiate<Float16>(g);
  Differentiate<float>(g);
}

}  // namespace
}  // namespace weft::moe::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
