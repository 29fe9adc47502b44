#include "weft/moe/conformance/fake_kernels.h"

#include <algorithm>

#include "weft/base/status_macros.h"
#include "weft/moe/cuda/serial_kernels.h"
#include "weft/testing/fakes/gpu.h"

namespace weft::testing {
namespace {

using moe::SerialKernels;

// Turns a kernel's pointers into the host's.
class Memory {
 public:
  template <typename T>
  void Map(T*& pointer, size_t bytes) {
    if (pointer == nullptr) return;
    const absl::StatusOr<std::byte*> host = fake::Resolve(pointer, bytes);
    status.Update(host.status());
    pointer = reinterpret_cast<T*>(host.value_or(nullptr));
  }

  void Map(moe::Ids& ids) { Map(ids.data, ids.count * (ids.wide ? 8 : 4)); }

  // Also finds how many rows its targets reach.
  void Map(moe::IndexMap& map) {
    Map(map.targets, map.rows * map.slots * sizeof(int32_t));
    for (int64_t i = 0; status.ok() && i < map.rows * map.slots; ++i) {
      expert_rows = std::max<int64_t>(expert_rows, map.targets[i] + 1);
      onward_rows = std::max<int64_t>(onward_rows, -1 - map.targets[i]);
    }
  }

  absl::Status status;
  int64_t expert_rows = 0;
  int64_t onward_rows = 0;
};

template <typename Kernel>
absl::Status Queue(Stream& stream, Kernel kernel) {
  return fake::Launch(stream, [kernel]() mutable {
    Memory memory;
    return kernel(memory, Device::Host().default_stream());
  });
}

}  // namespace

absl::Status FakeKernels::Count(const moe::Ids& ids, int64_t* counts,
                                Stream& stream) const {
  return Queue(stream, [ids = ids, counts](Memory& m, Stream& host) mutable {
    m.Map(ids);
    m.Map(counts, ids.bins() * sizeof(int64_t));
    return m.status.ok() ? SerialKernels().Count(ids, counts, host) : m.status;
  });
}

absl::Status FakeKernels::Sort(const moe::Ids& ids, int64_t* positions,
                               void* scratch, Stream& stream) const {
  WEFT_ASSIGN_OR_RETURN(const size_t bytes, SortScratch(ids, stream.device()));
  return Queue(stream, [=, ids = ids](Memory& m, Stream& host) mutable {
    m.Map(ids);
    m.Map(positions, ids.count * sizeof(int64_t));
    m.Map(scratch, bytes);
    WEFT_RETURN_IF_ERROR(m.status);
    return SerialKernels().Sort(ids, positions, scratch, host);
  });
}

absl::StatusOr<size_t> FakeKernels::SortScratch(const moe::Ids& ids,
                                                Device& device) const {
  return SerialKernels().SortScratch(ids, device);
}

absl::Status FakeKernels::Permute(const moe::Permutation& permutation,
                                  Stream& stream) const {
  return Queue(stream, [p = permutation](Memory& m, Stream& host) mutable {
    m.Map(p.map);
    m.Map(p.in, p.map.rows * p.row_bytes);
    m.Map(p.experts, m.expert_rows * p.row_bytes);
    m.Map(p.onward, m.onward_rows * p.row_bytes);
    return m.status.ok() ? SerialKernels().Permute(p, host) : m.status;
  });
}

absl::Status FakeKernels::Unpermute(const moe::WeightedSum& sum,
                                    Stream& stream) const {
  return Queue(stream, [s = sum](Memory& m, Stream& host) mutable {
    const auto row_bytes = [&](bool wide) {
      return s.width * (wide ? sizeof(float) : SizeOf(s.dtype));
    };
    m.Map(s.map);
    m.Map(s.experts, m.expert_rows * row_bytes(false));
    m.Map(s.weights, s.map.rows * s.map.slots * sizeof(float));
    m.Map(s.onward, m.onward_rows * row_bytes(s.wide_onward));
    m.Map(s.out, s.map.rows * row_bytes(s.wide_out));
    return m.status.ok() ? SerialKernels().Unpermute(s, host) : m.status;
  });
}

absl::Status FakeKernels::Differentiate(const moe::SumGradient& gradient,
                                        Stream& stream) const {
  return Queue(stream, [g = gradient](Memory& m, Stream& host) mutable {
    const size_t row_bytes = g.width * SizeOf(g.dtype);
    m.Map(g.map);
    m.Map(g.in, g.map.rows * row_bytes);
    m.Map(g.experts, m.expert_rows * row_bytes);
    m.Map(g.weights, g.map.rows * g.map.slots * sizeof(float));
    m.Map(g.expert_gradients, m.expert_rows * row_bytes);
    m.Map(g.weight_gradients, m.expert_rows * g.map.slots * sizeof(float));
    return m.status.ok() ? SerialKernels().Differentiate(g, host) : m.status;
  });
}

}  // namespace weft::testing
