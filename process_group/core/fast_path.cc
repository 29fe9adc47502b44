#include "weft/process_group/core/fast_path.h"

#include <algorithm>
#include <span>

#include "absl/base/attributes.h"
#include "absl/container/fixed_array.h"

namespace weft {
namespace {

struct Range {
  uintptr_t begin;
  uintptr_t end;
};

Range RangeOf(Bytes bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(bytes.data());
  return {begin, begin + bytes.size()};
}

bool Overlap(Range a, Range b) { return a.begin < b.end && b.begin < a.end; }

// Sorts `written`, of which there is at least one.
bool AreDisjoint(std::span<Range> written, std::span<const Range> read) {
  const auto begins_first = [](Range a, Range b) { return a.begin < b.begin; };
  if (!std::ranges::is_sorted(written, begins_first)) {
    std::ranges::sort(written, begins_first);
  }
  for (size_t i = 1; i < written.size(); ++i) {
    if (written[i].begin < written[i - 1].end) return false;
  }
  const Range all = {written.front().begin, written.back().end};
  return std::ranges::none_of(read, [&](Range range) {
    return Overlap(range, all) &&
           Overlap(range, *std::ranges::upper_bound(written, range.begin, {},
                                                    &Range::end));
  });
}

// By value, so that the loop's stores cannot change it.
ABSL_ATTRIBUTE_ALWAYS_INLINE inline bool AreFastPairs(Request request,
                                                      Collective collective,
                                                      int rank, int size) {
  request.collective = collective;
  const size_t count = request.out.size();
  if (count == 0 || request.in.size() != count ||
      UsesOf(request.collective, rank == request.root).out == Use::kNone) {
    return false;
  }
  absl::FixedArray<Range, 512> ranges(2 * count);
  size_t end = count;  // Those written come first.
  EvenCall call;
  for (size_t i = 0; i < count; ++i) {
    if (!IsFastPair(request, i, rank, size, call)) return false;
    const Range in = RangeOf(call.in);
    const Range out = RangeOf(call.out);
    if (Overlap(in, out)) {
      ranges[i] = {std::min(in.begin, out.begin), std::max(in.end, out.end)};
    } else {
      ranges[i] = out;
      ranges[end++] = in;
    }
  }
  const std::span<Range> all(ranges.data(), end);
  return AreDisjoint(all.first(count), all.subspan(count));
}

}  // namespace

bool IsFastList(const Request& request, int rank, int size) {
  if (request.form != Form::kList) return false;
  // The list that training sends most gets a loop of its own.
  return request.collective == Collective::kAllReduce
             ? AreFastPairs(request, Collective::kAllReduce, rank, size)
             : AreFastPairs(request, request.collective, rank, size);
}

}  // namespace weft
