#include "weft/heter/topology.h"

#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace weft::heter {
namespace {

// Splits `ranks` by label, in order of first appearance.
std::vector<std::vector<int>> Partition(const std::vector<int>& ranks,
                                        absl::Span<const int> labels) {
  std::map<int, size_t> index;
  std::vector<std::vector<int>> sets;
  for (const int rank : ranks) {
    const auto [entry, is_new] =
        index.emplace(labels.empty() ? 0 : labels[rank], sets.size());
    if (is_new) sets.emplace_back();
    sets[entry->second].push_back(rank);
  }
  return sets;
}

}  // namespace

Topology::Topology(absl::Span<const int> parts, absl::Span<const int> blocks)
    : part_of_(parts.size()), local_rank_(parts.size()) {
  std::vector<int> all(parts.size());
  std::iota(all.begin(), all.end(), 0);
  ranks_ = Partition(all, parts);

  int position = 0;
  for (int part = 0; part < std::ssize(ranks_); ++part) {
    first_position_.push_back(position);
    blocks_.push_back(Partition(ranks_[part], blocks));
    for (const int rank : ranks_[part]) {
      part_of_[rank] = part;
      local_rank_[rank] = position++ - first_position_[part];
    }
  }
}

int Topology::Deputy(int outsider, int part) const {
  const int width = static_cast<int>(ranks_[part].size());
  // Skipping the part's own ranks would not change the remainder.
  const int position =
      first_position_[part_of(outsider)] + local_rank(outsider);
  return ranks_[part][position % width];
}

std::vector<std::vector<int>> Topology::Waves(int part) const {
  const size_t width = ranks_[part].size();
  std::vector<std::vector<int>> waves = {ranks_[part]};
  size_t dealt = 0;
  for (int other = 0; other < parts(); ++other) {
    if (other == part) continue;
    for (const int rank : ranks_[other]) {
      if (dealt % width == 0) waves.emplace_back(width, -1);
      waves.back()[dealt++ % width] = rank;
    }
  }
  return waves;
}

std::string Topology::ToString() const {
  std::vector<std::string> parts;
  for (const auto& blocks : blocks_) {
    const auto format = [](std::string* out, const std::vector<int>& block) {
      out->append(absl::StrJoin(block, ","));
    };
    parts.push_back(absl::StrCat("{", absl::StrJoin(blocks, "|", format), "}"));
  }
  return absl::StrJoin(parts, ",");
}

}  // namespace weft::heter
