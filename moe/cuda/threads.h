// What each thread of the CUDA kernels does. The host compiles it too, so every
// index is tested without a GPU.
//
// A kernel's work is a number of items. A block of kThreads threads takes one
// item at a time, and its threads do not depend on each other.

#ifndef WEFT_MOE_CUDA_THREADS_H_
#define WEFT_MOE_CUDA_THREADS_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "weft/moe/kernels.h"
#include "weft/tensor/float16.h"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define WEFT_THREAD __host__ __device__ __forceinline__
#else
#define WEFT_THREAD inline
#endif

#ifdef __CUDA_ARCH__
#define WEFT_UNROLL _Pragma("unroll")
#else
#define WEFT_UNROLL
#endif

namespace weft::moe::grid {

inline constexpr int kThreads = 128;
inline constexpr size_t kWidestAccess = 16;

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Elements that are loaded or stored together, in the widest accesses possible.
template <typename T, int N>
struct alignas(sizeof(T) * N < kWidestAccess ? sizeof(T) * N : kWidestAccess)
    Pack {
  T at[N];
};

// On the host, a misaligned access faults as it would on a GPU.
template <typename P>
WEFT_THREAD P Load(const void* base, int64_t index) {
#ifdef __CUDA_ARCH__
  return static_cast<const P*>(base)[index];
#else
  if (reinterpret_cast<uintptr_t>(base) % alignof(P) != 0) __builtin_trap();
  P pack;
  std::memcpy(&pack, static_cast<const P*>(base) + index, sizeof(P));
  return pack;
#endif
}

template <typename P>
WEFT_THREAD void Store(const P& pack, void* base, int64_t index) {
#ifdef __CUDA_ARCH__
  static_cast<P*>(base)[index] = pack;
#else
  if (reinterpret_cast<uintptr_t>(base) % alignof(P) != 0) __builtin_trap();
  std::memcpy(static_cast<P*>(base) + index, &pack, sizeof(P));
#endif
}

template <typename T>
WEFT_THREAD float Widen(T value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__ushort_as_half(value.bits()));
  } else
#endif
  {
    return static_cast<float>(value);
  }
}

template <typename T>
WEFT_THREAD T Narrow(float value) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<T, Float16>) {
    return Float16::FromBits(__half_as_ushort(__float2half_rn(value)));
  } else
#endif
  {
    return T(value);
  }
}

// The ids, one for each thread.
struct IdThreads {
  int64_t items() const { return DivideUp(ids.count, kThreads); }

  WEFT_THREAD int64_t BinAt(int64_t i) const {
    return ids.BinOf(ids.wide ? Load<int64_t>(ids.data, i)
                              : Load<int32_t>(ids.data, i));
  }

  Ids ids;
};

struct ClearThreads {
  int64_t items() const { return DivideUp(size, kThreads); }

  WEFT_THREAD void operator()(int64_t item, int thread) const {
    if (const int64_t i = item * kThreads + thread; i < size) counts[i] = 0;
  }

  int64_t* counts;
  int64_t size;
};

struct CountThreads : IdThreads {
  WEFT_THREAD void operator()(int64_t item, int thread) const {
    const int64_t i = item * kThreads + thread;
    if (i >= ids.count) return;
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(counts + BinAt(i)), 1ull);
#else
    ++counts[BinAt(i)];
#endif
  }

  int64_t* counts;
};

// Pairs each id's bin with its position, for a stable sort.
struct KeyThreads : IdThreads {
  WEFT_THREAD void operator()(int64_t item, int thread) const {
    const int64_t i = item * kThreads + thread;
    if (i >= ids.count) return;
    keys[i] = static_cast<uint32_t>(BinAt(i));
    values[i] = i;
  }

  uint32_t* keys;
  int64_t* values;
};

// An item is a tile of one input row, which is read once however many targets
// it has. Neighbouring threads take neighbouring Units.
template <typename Unit>
struct PermuteThreads {
  static constexpr int kEach = 2;  // Loads that a thread has in flight.

  explicit PermuteThreads(const Permutation& permutation)
      : p(permutation),
        units(p.row_bytes / static_cast<int64_t>(sizeof(Unit))),
        tiles(DivideUp(units, kThreads * kEach)) {}

  int64_t items() const { return p.map.rows * tiles; }

  WEFT_THREAD void operator()(int64_t item, int thread) const {
    const int64_t row = item / tiles;
    const int64_t first = (item - row * tiles) * (kThreads * kEach) + thread;
    Unit held[kEach] = {};
    WEFT_UNROLL
    for (int i = 0; i < kEach; ++i) {
      const int64_t unit = first + i * kThreads;
      if (unit < units && p.in != nullptr) {
        held[i] = Load<Unit>(p.in, row * units + unit);
      }
    }
    for (int64_t slot = 0; slot < p.map.slots; ++slot) {
      const int32_t target = p.map.targets[row * p.map.slots + slot];
      void* const to = target >= 0 ? p.experts : p.onward;
      if (target == kDropped || to == nullptr) continue;
      const int64_t start = (target >= 0 ? target : Onward(target)) * units;
      WEFT_UNROLL
      for (int i = 0; i < kEach; ++i) {
        const int64_t unit = first + i * kThreads;
        if (unit < units) Store(held[i], to, start + unit);
      }
    }
  }

  Permutation p;
  int64_t units;  // In a row.
  int64_t tiles;  // Likewise.
};

// An item is a tile of one output row, and a thread sums N elements of it.
template <typename T, int N>
struct UnpermuteThreads {
  using Narrows = Pack<T, N>;
  using Floats = Pack<float, N>;
  static constexpr int kBatch = 4;  // Slots whose loads are in flight together.

  explicit UnpermuteThreads(const WeightedSum& sum)
      : s(sum), packs(s.width / N), tiles(DivideUp(packs, kThreads)) {}

  int64_t items() const { return s.map.rows * tiles; }

  WEFT_THREAD void operator()(int64_t item, int thread) const {
    const int64_t row = item / tiles;
    const int64_t pack = (item - row * tiles) * kThreads + thread;
    if (pack >= packs) return;
    Floats sums = {};
    const int64_t end = (row + 1) * s.map.slots;
    for (int64_t at = row * s.map.slots; at < end; at += kBatch) {
      int32_t targets[kBatch];
      Narrows terms[kBatch] = {};
      WEFT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        targets[i] = at + i < end ? s.map.targets[at + i] : kDropped;
        if (targets[i] < 0) continue;
        terms[i] = Load<Narrows>(s.experts, targets[i] * packs + pack);
      }
      WEFT_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        if (targets[i] >= 0) {
          Add(terms[i], s.weights ? Load<float>(s.weights, at + i) : 1, sums);
        } else if (targets[i] != kDropped) {
          AddOnward(Onward(targets[i]) * packs + pack, sums);
        }
      }
    }
    if (s.wide_out) return Store(sums, s.out, row * packs + pack);
    Narrows rounded;
    WEFT_UNROLL
    for (int i = 0; i < N; ++i) rounded.at[i] = Narrow<T>(sums.at[i]);
    Store(rounded, s.out, row * packs + pack);
  }

  template <typename U>
  static WEFT_THREAD void Add(const Pack<U, N>& term, float weight,
                              Floats& sums) {
    WEFT_UNROLL
    for (int i = 0; i < N; ++i) sums.at[i] += weight * Widen(term.at[i]);
  }

  WEFT_THREAD void AddOnward(int64_t index, Floats& sums) const {
    if (s.wide_onward) return Add(Load<Floats>(s.onward, index), 1, sums);
    Add(Load<Narrows>(s.onward, index), 1, sums);
  }

  WeightedSum s;
  int64_t packs;  // In a row.
  int64_t tiles;  // Likewise.
};

// An item is one slot of one row. Each thread scales its share of the row and
// returns that share's dot product. One thread then gets their total.
template <typename T, int N>
struct GradientThreads {
  using Narrows = Pack<T, N>;

  int64_t items() const { return g.map.rows * g.map.slots; }

  WEFT_THREAD bool Skips(int64_t item) const { return g.map.targets[item] < 0; }

  WEFT_THREAD float operator()(int64_t item, int thread) const {
    const int64_t packs = g.width / N;
    const int64_t from = item / g.map.slots * packs;
    const int64_t to = g.map.targets[item] * packs;
    const float weight = Load<float>(g.weights, item);
    float dot = 0;
    for (int64_t pack = thread; pack < packs; pack += kThreads) {
      const Narrows in = Load<Narrows>(g.in, from + pack);
      const Narrows expert = Load<Narrows>(g.experts, to + pack);
      Narrows scaled;
      WEFT_UNROLL
      for (int i = 0; i < N; ++i) {
        dot += Widen(in.at[i]) * Widen(expert.at[i]);
        scaled.at[i] = Narrow<T>(weight * Widen(in.at[i]));
      }
      Store(scaled, g.expert_gradients, to + pack);
    }
    return dot;
  }

  WEFT_THREAD void Finish(int64_t item, float total) const {
    const int64_t own = item % g.map.slots;
    for (int64_t slot = 0; slot < g.map.slots; ++slot) {
      Store(slot == own ? total : 0.0f, g.weight_gradients,
            g.map.targets[item] * g.map.slots + slot);
    }
  }

  SumGradient g;
};

}  // namespace weft::moe::grid

#endif  // WEFT_MOE_CUDA_THREADS_H_
