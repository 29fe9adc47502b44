#include "weft/tools/comparison/library.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <numeric>
#include <random>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "weft/base/status_macros.h"
#include "weft/tools/bench/trial.h"

namespace weft::comparison {
namespace {

using enum Kind;

// Starts at a page. It is kept from one request to the next, so that no call
// that is timed meets a page for the first time.
class Buffer {
 public:
  explicit Buffer(Library& library)
      : library_(library),
        memory_(nullptr, [&library](void* memory) { library.Free(memory); }) {}

  // Loses the contents if it has to grow.
  absl::StatusOr<std::byte*> Reserve(size_t size) {
    constexpr size_t kPage = 4096;
    if (size + kPage > size_) {
      size_ = size + kPage;
      memory_.reset();
      memory_.reset(library_.Allocate(size_));
    }
    if (memory_ == nullptr) {
      return absl::ResourceExhaustedError("no memory for the buffers");
    }
    void* start = memory_.get();
    size_t room = size_;
    return static_cast<std::byte*>(std::align(kPage, size, start, room));
  }

 private:
  Library& library_;
  std::unique_ptr<void, std::function<void(void*)>> memory_;
  size_t size_ = 0;
};

struct Task {
  Kind kind = kAllReduce;
  bool in_place = false;
  bool late = false;  // Rank 0 keeps the others waiting.
  std::vector<DType> dtypes;
  int64_t bytes = 0;
  int64_t tensors = 1;
};

absl::StatusOr<Task> Parse(std::string_view request) {
  const std::map<std::string_view, Task> operations = {
      {"all_reduce", {}},
      {"in_place", {.in_place = true}},
      {"late", {.late = true}},
      {"reduce_scatter", {kReduceScatter}},
      {"broadcast", {kBroadcast, true}},
      {"all_gather", {kAllGather}},
      {"all_to_all", {kAllToAll}},
      {"send_recv", {kSendRecv}}};
  const std::vector<std::string_view> words = absl::StrSplit(request, ' ');
  if (words.size() == 4 && operations.contains(words[0])) {
    Task task = operations.at(words[0]);
    for (const std::string_view name : absl::StrSplit(words[1], ',')) {
      WEFT_ASSIGN_OR_RETURN(task.dtypes.emplace_back(), ParseDType(name));
    }
    if (absl::SimpleAtoi(words[2], &task.bytes) &&
        absl::SimpleAtoi(words[3], &task.tensors)) {
      return task;
    }
  }
  return absl::InvalidArgumentError(absl::StrCat("no such request: ", request));
}

class Bench {
 public:
  Bench(const Place& place, Library& library)
      : place_(place), library_(library), in_(library), out_(library) {}

  absl::StatusOr<Sample> Answer(std::string_view request, int64_t calls) {
    WEFT_ASSIGN_OR_RETURN(task_, Parse(request));
    WEFT_RETURN_IF_ERROR(Reset());
    Call what = {task_.kind};
    for (const bench::Trial& trial : trials_) {
      what.ins.push_back(trial.inputs()[0]);
      what.outs.push_back(trial.outputs()[0]);
    }
    const Library::Runner runner = library_.Bind(what);
    if (runner == nullptr) return absl::UnimplementedError(request);
    const auto barrier = [&] { return library_.Barrier(); };
    const auto call = [&] {
      const int root = root_;
      root_ = root + 1 == place_.size ? 0 : root + 1;
      return runner(root);
    };

    // Another team has had the caches. Nothing larger would stay in them.
    if (task_.bytes <= 32 << 20) {
      for (int64_t i = 0; i <= calls / 8; ++i) WEFT_RETURN_IF_ERROR(call());
      WEFT_RETURN_IF_ERROR(Reset());
    }
    WEFT_ASSIGN_OR_RETURN(
        const Sample sample,
        !task_.late ? Time(calls, barrier, call) : Time(calls, barrier, [&] {
          if (place_.rank == 0) absl::SleepFor(absl::Milliseconds(500));
          return call();
        }));

    // Sums in place pile up, so the one that is checked comes afterwards. After
    // one broadcast all hold the same bytes, so each root is tried anew.
    const bool piled = task_.in_place && task_.kind == kAllReduce && calls > 1;
    if (!piled) WEFT_RETURN_IF_ERROR(Check(request));
    const int more = task_.kind == kBroadcast ? place_.size : (piled ? 1 : 0);
    for (int i = 0; i < more; ++i) {
      WEFT_RETURN_IF_ERROR(Reset());
      WEFT_RETURN_IF_ERROR(call());
      WEFT_RETURN_IF_ERROR(Check(request));
    }
    return sample;
  }

 private:
  // Writes new inputs, and poisons the outputs. A task's tensors are always in
  // the same places. Those of a list have gaps between them, and no order.
  absl::Status Reset() {
    const int64_t each = task_.bytes / task_.tensors;
    const int64_t stride = each + (task_.tensors > 1 ? 64 : 0);
    Buffer& input = task_.in_place ? out_ : in_;
    WEFT_ASSIGN_OR_RETURN(auto* const in,
                          input.Reserve(stride * task_.tensors));
    WEFT_ASSIGN_OR_RETURN(auto* const out,
                          out_.Reserve(stride * task_.tensors));
    std::vector<int64_t> slots(task_.tensors);
    std::iota(slots.begin(), slots.end(), 0);
    std::shuffle(slots.begin(), slots.end(), std::mt19937(1));

    trials_.clear();
    bench::Case c = {{.kind = task_.kind}, place_.size};
    if (c.collective.reduces()) c.op = ReduceOp::kSum;
    c.root = root_;
    for (const int64_t slot : slots) {
      c.dtype = task_.dtypes[trials_.size() % task_.dtypes.size()];
      trials_.push_back(bench::Trial::Borrow(c.WithSize(each), place_.rank,
                                             in + slot * stride,
                                             out + slot * stride));
      WEFT_RETURN_IF_ERROR(trials_.back().Prepare(++seed_));
    }
    return absl::OkStatus();
  }

  absl::Status Check(std::string_view request) const {
    for (const bench::Trial& trial : trials_) {
      WEFT_ASSIGN_OR_RETURN(const int64_t wrong, trial.CountWrong());
      if (wrong == 0) continue;
      return absl::DataLossError(absl::StrCat(
          "rank ", place_.rank, " got a wrong result for ", request));
    }
    return absl::OkStatus();
  }

  const Place place_;
  Library& library_;
  Buffer in_;
  Buffer out_;
  Task task_;
  std::vector<bench::Trial> trials_;  // One for each tensor.
  int root_ = 0;                      // Of the next call.
  uint64_t seed_ = 0;
};

}  // namespace

absl::Status ServeCollectives(const Place& place, Library& library) {
  Bench bench(place, library);
  return Serve([&](std::string_view request, int64_t calls) {
    return bench.Answer(request, calls);
  });
}

}  // namespace weft::comparison
