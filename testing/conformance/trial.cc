#include "weft/testing/conformance/trial.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "weft/base/testing.h"
#include "weft/tensor/float16.h"
#include "weft/tensor/reduce/reference.h"

namespace weft::testing {
namespace {

using Data = std::vector<std::byte>;
using enum Collective;

constexpr std::byte kPoison{0xA5};
constexpr size_t kGuard = 64;

uint64_t Hash(std::initializer_list<uint64_t> values) {
  uint64_t hash = 1;
  for (const uint64_t value : values) {
    hash = (hash ^ value) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 29;
  }
  return hash;
}

// Long pieces repeat after this many elements, so that the slow model has
// little to reduce. It is a prime: no chunk size can hide a misplaced chunk.
constexpr size_t kPeriod = 1021;

using Run = Trial::Run;
using Runs = std::vector<Run>;

Run Poison(size_t size) {
  return {Data(std::min<size_t>(size, 8192), kPoison), size};
}

size_t Total(absl::Span<const Run> runs) {
  size_t total = 0;
  for (const Run& run : runs) total += run.size;
  return total;
}

// Calls `visit` with each period in turn, the last of a run cut short.
template <typename Visit>
void ForEachPeriod(const Runs& runs, Visit visit) {
  for (const auto& [period, size] : runs) {
    for (size_t at = 0; at < size; at += period.size()) {
      visit(absl::MakeConstSpan(period).subspan(0, size - at));
    }
  }
}

// Groups `items` by key, in order of first appearance.
template <typename Key>
std::vector<std::vector<int>> GroupBy(const std::vector<int>& items, Key key) {
  std::vector<std::vector<int>> groups;
  for (const int item : items) {
    const auto same = std::ranges::find_if(
        groups, [&](const auto& group) { return key(group[0]) == key(item); });
    (same == groups.end() ? groups.emplace_back() : *same).push_back(item);
  }
  return groups;
}

// The documented order: ranks in a host, hosts in a cluster, then clusters.
// Each level rounds once, except that an average is carried in a type that
// cannot overflow until it is divided.
Data ModelReduce(const ProcessGroup& group, const Layout& layout, ReduceOp op,
                 DType dtype, int64_t divisor,
                 const std::vector<Data>& inputs) {
  DType partial = dtype;
  if (op == ReduceOp::kAvg && (dtype == DType::kFloat16 || IsFloat8(dtype))) {
    partial = DType::kFloat32;
  }
  if (op == ReduceOp::kAvg && !IsFloating(dtype) && SizeOf(dtype) <= 4) {
    partial = DType::kInt64;
  }
  const auto options = [&](int rank) {
    return layout.OptionsFor(group.members()[rank].job_rank);
  };
  std::vector<int> ranks;
  ranks.reserve(group.size());
  for (int rank = 0; rank < group.size(); ++rank) ranks.push_back(rank);
  const auto clusters =
      GroupBy(ranks, [&](int r) { return options(r).cluster; });

  // Only the last level divides, and a level of one member is no level.
  const auto level = [&](DType from, bool last,
                         const std::vector<Data>& parts) {
    return ReferenceReduce(
        {op, from, last ? dtype : partial, last ? divisor : 1}, parts);
  };
  std::vector<Data> cluster_results;
  for (const std::vector<int>& cluster : clusters) {
    const BackendKind backend = options(cluster[0]).backend;
    const bool nested =
        backend != BackendKind::kGloo && backend != BackendKind::kMpi;
    const auto hosts =
        GroupBy(cluster, [&](int r) { return nested ? options(r).host : ""; });
    std::vector<Data> host_results;
    for (const std::vector<int>& host : hosts) {
      std::vector<Data> parts;
      parts.reserve(host.size());
      for (const int rank : host) parts.push_back(inputs[rank]);
      if (host.size() == ranks.size()) return level(dtype, true, parts);
      host_results.push_back(level(dtype, false, parts));
    }
    if (clusters.size() == 1) return level(partial, true, host_results);
    cluster_results.push_back(level(partial, false, host_results));
  }
  return level(partial, true, cluster_results);
}

}  // namespace

std::vector<Form> FormsOf(Collective collective) {
  if (collective == kAllReduce)
    return {Form::kEven, Form::kList, Form::kFolded};
  if (collective == kBroadcast || collective == kReduce) {
    return {Form::kEven, Form::kList};
  }
  return {Form::kEven, Form::kList, Form::kUneven};
}

bool IsDefined(DType dtype, ReduceOp op) {
  if (dtype == DType::kFloat4E2M1FnX2) return false;
  if (op == ReduceOp::kAvg) return dtype != DType::kBool;
  return op < ReduceOp::kBitAnd || !IsFloating(dtype);
}

Case Case::Random(std::mt19937_64& random, int size, int64_t max_count) {
  const auto pick = [&](const auto& from) {
    return from[random() % std::size(from)];
  };
  Case what = {.collective = pick(kDataCollectives)};
  what.form = pick(FormsOf(what.collective));
  do {
    what.dtype = pick(kAllDTypes);
    what.op = pick(kAllReduceOps);
  } while (Reduces(what.collective) && !IsDefined(what.dtype, what.op));
  what.root = static_cast<int>(random() % size);
  what.count = static_cast<int64_t>(random() % (max_count + 1));
  what.count >>= random() % 16;
  what.async = random() % 2 == 0;
  what.seed = random();
  return what;
}

std::string Case::ToString() const {
  return absl::StrCat(Name(collective), " form ", static_cast<int>(form), " ",
                      Name(dtype), "[", count, "] ", Name(op), " root ", root,
                      async ? " async" : "", " seed ", seed);
}

// Lays out this rank's tensors for a case, and makes the call.
class TrialBuilder {
 public:
  TrialBuilder(Trial& trial, ProcessGroup& group, const Layout& layout,
               const Case& what)
      : trial_(trial), group_(group), layout_(layout), case_(what) {}

  Work Start() {
    const uint64_t mine =
        Hash({case_.seed, static_cast<uint64_t>(group_.rank()), 2});
    CallOptions options = {.async = case_.async, .timeout = case_.timeout};
    if (!OnHost() && mine % 3 == 0) {
      trial_.own_stream_ = rank_device->NewStream().value();
      options.stream = trial_.stream_ = trial_.own_stream_.get();
      options.run_on_stream = mine / 3 % 2 == 0;
      trial_.reads_first_ = true;
    }

    if (case_.form == Form::kFolded) {
      AddFolded();
    } else if (case_.form == Form::kList) {
      for (uint64_t i = 0; i < case_.seed % 7; ++i) {
        const bool other_type = i == 2 && IsDefined(DType::kInt32, case_.op);
        Add(other_type ? DType::kInt32 : case_.dtype, Hash({case_.seed, i}));
      }
    } else {
      Add(case_.dtype, case_.seed);
    }
    return Call(options);
  }

 private:
  static bool OnHost() { return rank_device == &Device::Host(); }

  Run Elements(DType dtype, size_t count, uint64_t seed) const {
    Data period = RandomElements(dtype, std::min(count, kPeriod), seed);
    // Narrower floats are reduced on the host, whatever the hardware.
    if (layout_.real_hardware && IsFloating(dtype) && SizeOf(dtype) > 1) {
      const auto fill = [&]<typename T>(T) {
        for (size_t at = 0; at < period.size(); at += sizeof(T)) {
          constexpr float kExact[] = {1, 2, -1, -2};
          const T value(kExact[Hash({seed, at}) % 4]);
          std::memcpy(&period[at], &value, sizeof(T));
        }
      };
      dtype == DType::kFloat16    ? fill(Float16())
      : dtype == DType::kBFloat16 ? fill(BFloat16())
      : dtype == DType::kFloat32  ? fill(0.0F)
                                  : fill(0.0);
    }
    return {std::move(period), count * SizeOf(dtype)};
  }

  bool Is(std::initializer_list<Collective> collectives) const {
    return std::ranges::count(collectives, case_.collective) > 0;
  }

  bool Sends(int from, int to) const {
    if (Is({kBroadcast, kScatter})) return from == case_.root;
    return !Is({kReduce, kGather}) || to == case_.root;
  }

  // What rank `from` contributes to the output of rank `to`.
  Run Piece(DType dtype, uint64_t seed, int from, int to) const {
    if (!Sends(from, to)) return {};
    const uint64_t source = from;
    const uint64_t target = Is({kScatter, kAllToAll, kReduceScatter}) ? to : 0;
    uint64_t count = case_.count;
    if (case_.form == Form::kList) count = seed % (count + 1);
    if (case_.form == Form::kUneven) {
      // Half of the all-to-alls are symmetric, which allows them in place.
      const uint64_t key = Is({kReduceScatter}) ? Hash({seed, target})
                           : seed % 2 == 0      ? Hash({seed, source + target})
                                                : Hash({seed, source, target});
      count = key % 4 == 0 ? 0 : key / 4 % (count + 1);
    }
    return Elements(dtype, count, Hash({seed, source, target}));
  }

  // Allocates memory that holds `before`, and poison from there on, and must
  // come to hold `after`. Returns where they begin.
  std::byte* Allocate(uint64_t seed, Runs before, Runs after) {
    // Only the host takes elements that are not aligned.
    const size_t start = kGuard + seed % 8 * (OnHost() ? 1 : 8);
    before.push_back(Poison(Total(after) - Total(before)));
    for (Runs* const runs : {&before, &after}) {
      runs->insert(runs->begin(), Poison(start));
      runs->push_back(Poison(kGuard));
    }
    Data data;
    data.reserve(Total(before));
    ForEachPeriod(before, [&](absl::Span<const std::byte> bytes) {
      data.insert(data.end(), bytes.begin(), bytes.end());
    });
    const Trial::Memory& memory = trial_.memory_.emplace_back(
        std::make_unique<Values<std::byte>>(std::move(data), *trial_.stream_),
        std::move(after));
    return static_cast<std::byte*>(memory.actual->tensor().data()) + start;
  }

  static Tensor View(std::byte* data, DType dtype, const Runs& contents) {
    const size_t size = Total(contents);
    return Tensor::Wrap(size == 0 ? nullptr : data, dtype,
                        {static_cast<int64_t>(size / SizeOf(dtype))},
                        {.device = rank_device})
        .value();
  }

  void Add(DType dtype, uint64_t seed) {
    const int me = group_.rank();
    const bool splits_input = Is({kScatter, kAllToAll, kReduceScatter});
    const bool joins_output = Is({kAllGather, kGather, kAllToAll});
    const auto elements = [&](const Run& run) {
      return static_cast<int64_t>(run.size / SizeOf(dtype));
    };
    Runs in;
    Runs out;
    for (int peer = 0; peer < group_.size(); ++peer) {
      if (splits_input) {
        in_counts_.push_back(
            elements(in.emplace_back(Piece(dtype, seed, me, peer))));
      }
      out_counts_.push_back(
          elements(out.emplace_back(Piece(dtype, seed, peer, me))));
    }
    if (!splits_input) in = {Piece(dtype, seed, me, case_.root)};
    if (Reduces(case_.collective)) {
      std::vector<Data> periods;
      for (const Run& piece : out) periods.push_back(piece.period);
      out = {{ModelReduce(group_, layout_, case_.op, dtype, group_.size(),
                          periods),
              out[0].size}};
    }

    const uint64_t mine = Hash({seed, static_cast<uint64_t>(me), 1});
    const bool in_place =
        (Is({kBroadcast}) && case_.form == Form::kList) ||
        (mine / 8 % 2 == 0 && (!Is({kAllToAll}) || in_counts_ == out_counts_));
    if (!in_place) {
      in_.push_back(View(Allocate(mine, in, in), dtype, in));
      out_.push_back(View(Allocate(mine / 16, {}, out), dtype, out));
      return;
    }
    // The one that is a single piece lies where this rank's is in the other.
    size_t in_at = 0;
    size_t out_at = 0;
    Runs after = Total(out) == 0 ? in : out;
    if (joins_output && !splits_input)
      in_at = Total(absl::MakeSpan(out).first(me));
    if (splits_input && !joins_output) {
      out_at = Total(absl::MakeSpan(in).first(me));
      after = in;
      after.insert(after.erase(after.begin() + me), out.begin(), out.end());
    }
    Runs before = in;
    before.insert(before.begin(), Poison(in_at));
    std::byte* const base = Allocate(mine, std::move(before), std::move(after));
    in_.push_back(View(base + in_at, dtype, in));
    out_.push_back(View(base + out_at, dtype, out));
  }

  // Rank r has 1 + r % 3 inputs. They are summed without rounding first.
  void AddFolded() {
    const DType dtype = case_.dtype;
    const DType wide = AccumulatorType(dtype, case_.op);
    std::vector<Data> partials;
    int64_t total = 0;
    for (int rank = 0; rank < group_.size(); ++rank) {
      std::vector<Data> inputs;
      for (int i = 0; i <= rank % 3; ++i) {
        const uint64_t seed =
            Hash({case_.seed, static_cast<uint64_t>(total++)});
        const Runs in = {Elements(dtype, case_.count, seed)};
        inputs.push_back(in[0].period);
        if (rank != group_.rank()) continue;
        in_.push_back(View(Allocate(seed, in, in), dtype, in));
      }
      partials.push_back(ReferenceReduce({case_.op, dtype, wide}, inputs));
    }
    const Runs out = {{ReferenceReduce({case_.op, wide, dtype, total},
                                       {ModelReduce(group_, layout_, case_.op,
                                                    wide, 1, partials)}),
                       case_.count * SizeOf(dtype)}};
    out_.push_back(View(Allocate(case_.seed, {}, out), dtype, out));
  }

  Work Call(const CallOptions& options) {
    ProcessGroup& g = group_;
    const ReduceOp op = case_.op;
    const int root = case_.root;
    if (case_.form == Form::kFolded) {
      return g.AllReduceFolded(in_, out_[0], op, options);
    }
    const bool list = case_.form == Form::kList;
    const bool uneven = case_.form == Form::kUneven;
    const Tensor in = list ? Tensor() : in_[0];
    const Tensor out = list ? Tensor() : out_[0];
    switch (case_.collective) {
      case kBroadcast:
        return list ? g.BroadcastList(out_, root, options)
                    : g.Broadcast(in, out, root, options);
      case kAllReduce:
        return list ? g.AllReduceList(in_, out_, op, options)
                    : g.AllReduce(in, out, op, options);
      case kReduce:
        return list ? g.ReduceList(in_, out_, op, root, options)
                    : g.Reduce(in, out, op, root, options);
      case kAllGather:
        return list     ? g.AllGatherList(in_, out_, options)
               : uneven ? g.AllGatherV(in, out, out_counts_, options)
                        : g.AllGather(in, out, options);
      case kGather:
        return list     ? g.GatherList(in_, out_, root, options)
               : uneven ? g.GatherV(in, out, out_counts_, root, options)
                        : g.Gather(in, out, root, options);
      case kScatter:
        return list     ? g.ScatterList(in_, out_, root, options)
               : uneven ? g.ScatterV(in, in_counts_, out, root, options)
                        : g.Scatter(in, out, root, options);
      case kReduceScatter:
        return list     ? g.ReduceScatterList(in_, out_, op, options)
               : uneven ? g.ReduceScatterV(in, in_counts_, out, op, options)
                        : g.ReduceScatter(in, out, op, options);
      case kAllToAll:
        return list     ? g.AllToAllList(in_, out_, options)
               : uneven ? g.AllToAllV(in, in_counts_, out, out_counts_, options)
                        : g.AllToAll(in, out, options);
      case kBarrier:
      case kUnnamed:
        break;
    }
    return g.Barrier(options);
  }

  Trial& trial_;
  ProcessGroup& group_;
  const Layout& layout_;
  const Case& case_;
  std::vector<Tensor> in_;
  std::vector<Tensor> out_;
  std::vector<int64_t> in_counts_;
  std::vector<int64_t> out_counts_;
};

Trial::Trial(ProcessGroup& group, const Layout& layout, const Case& what)
    : description_(what.ToString()) {
  work_ = TrialBuilder(*this, group, layout, what).Start();
}

void Trial::Verify() {
  ASSERT_OK(reads_first_ ? work_.OrderBefore(*stream_) : work_.Wait())
      << description_;
  const absl::Cleanup wait = [&] { EXPECT_OK(work_.Wait()) << description_; };
  for (const auto& [values, expected] : memory_) {
    const Data& actual = values->Read();
    size_t right = 0;
    bool wrong = false;
    ForEachPeriod(expected, [&](absl::Span<const std::byte> bytes) {
      if (wrong) return;
      const std::byte* const here = actual.data() + right;
      wrong = std::memcmp(here, bytes.data(), bytes.size()) != 0;
      right +=
          wrong ? std::mismatch(bytes.begin(), bytes.end(), here).second - here
                : bytes.size();
    });
    ASSERT_EQ(right, actual.size())
        << description_
        << ": that is the first wrong byte, counting a guard of " << kGuard;
  }
}

}  // namespace weft::testing
