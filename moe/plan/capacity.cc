#include "weft/moe/plan/capacity.h"

#include <algorithm>
#include <cstddef>
#include <iterator>

#include "weft/moe/kernels.h"

namespace weft::moe {

void Limit(std::vector<int64_t>& counts, std::vector<int64_t> room) {
  for (size_t i = 0; i < counts.size(); ++i) {
    int64_t& left = room[i % room.size()];
    counts[i] = std::min(counts[i], left);
    left -= counts[i];
  }
}

void LimitFairly(std::vector<int64_t>& counts, const std::vector<int64_t>& room,
                 int64_t first_expert) {
  const size_t experts = room.size();
  std::vector<int64_t> wanted(counts.size() / experts);
  for (size_t expert = 0; expert < experts; ++expert) {
    for (size_t rank = 0; rank < wanted.size(); ++rank) {
      wanted[rank] = counts[rank * experts + expert];
    }
    // From the least upward, a rank that wants no more than an equal share of
    // what is left gets all it wants.
    std::ranges::sort(wanted);
    int64_t left = room[expert];
    int64_t limited = std::ssize(wanted);
    for (const int64_t count : wanted) {
      if (count > left / limited) break;
      left -= count;
      --limited;
    }
    if (limited == 0) continue;

    const int64_t share = left / limited;
    int64_t place =
        limited - (first_expert + static_cast<int64_t>(expert)) % limited;
    for (size_t i = expert; i < counts.size(); i += experts) {
      if (counts[i] <= share) continue;
      counts[i] = share + (place++ % limited < left % limited ? 1 : 0);
    }
  }
}

void Prune(std::vector<int32_t>& ids, std::vector<int64_t> room) {
  for (int32_t& id : ids) {
    if (id != kDropped && room[id]-- <= 0) id = kDropped;
  }
}

}  // namespace weft::moe
