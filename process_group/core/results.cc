#include "weft/process_group/core/results.h"

#include <algorithm>
#include <functional>

namespace weft {
namespace {

// Sorted, with neighbours joined and empty ones left out.
ResultRanges Tidy(ResultRanges ranges) {
  std::ranges::sort(ranges, std::less(), &MutableBytes::data);
  ResultRanges joined;
  for (const MutableBytes range : ranges) {
    if (range.empty()) continue;
    if (joined.empty() || joined.back().end() != range.begin()) {
      joined.push_back(range);
    } else {
      joined.back() = {joined.back().data(),
                       joined.back().size() + range.size()};
    }
  }
  return joined;
}

bool Holds(Bytes whole, Bytes part) {
  return !part.empty() && std::less_equal()(whole.begin(), part.begin()) &&
         std::less_equal()(part.end(), whole.end());
}

}  // namespace

ResultRanges ResultsOf(const Request& request, int rank) {
  const Uses uses = UsesOf(request.collective, rank == request.root);
  if (uses.out == Use::kNone) return {};
  ResultRanges ranges;
  if (request.form == Form::kSliced) {
    const size_t row = request.slicing->row * SizeOf(request.out[0].dtype());
    for (const auto [offset, count] : request.slicing->receives) {
      ranges.push_back(
          BytesIn(request.out[0]).subspan(offset * row, count * row));
    }
    return Tidy(std::move(ranges));
  }
  const bool keeps_input = !Reduces(request.collective) &&
                           request.collective != Collective::kAllToAll;
  for (size_t i = 0; i < request.out.size(); ++i) {
    const MutableBytes out = BytesIn(request.out[i]);
    const Bytes in = keeps_input ? BytesIn(request.in, i, uses.in) : Bytes();
    if (Holds(out, in)) {
      ranges.push_back(out.first(in.begin() - out.begin()));
      ranges.push_back(out.last(out.end() - in.end()));
    } else if (!Holds(in, out)) {
      ranges.push_back(out);
    }
  }
  return Tidy(std::move(ranges));
}

}  // namespace weft
