#include "weft/moe/plan/routes.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "weft/moe/kernels.h"

namespace weft::moe {
namespace {

using Token = absl::Span<const int32_t>;  // Its ids.

// The rank of each expert. A table, since a division for each slot shows.
std::vector<int> Owners(const ExpertLayout& layout) {
  std::vector<int> owners;
  owners.reserve(layout.experts);
  for (int rank = 0; rank < layout.size(); ++rank) {
    owners.insert(owners.end(), layout.experts / layout.size(), rank);
  }
  return owners;
}

// A set of small numbers that is emptied in constant time.
class Marks {
 public:
  explicit Marks(int size) : marks_(size) {}

  void Clear() { ++current_; }

  // Returns whether it is new.
  bool Add(int number) {
    return std::exchange(marks_[number], current_) != current_;
  }

 private:
  std::vector<int64_t> marks_;
  int64_t current_ = 1;
};

// Turns counts into the offsets of their runs, and returns the total.
int64_t ToOffsets(std::vector<int64_t>& counts) {
  int64_t total = 0;
  for (int64_t& count : counts) total += std::exchange(count, total);
  return total;
}

int CountStages(const ExpertLayout& layout) {
  if (layout.size() == 1) return 1;
  const int clusters = std::ranges::max(layout.clusters) + 1;
  const bool forwards =
      layout.top_k > 1 && clusters > 1 && clusters < layout.size();
  return forwards ? 3 : 2;
}

// Hands out rows to the tokens that pass this rank. The first walk starts every
// cursor at zero, which counts. The second starts them at the offsets that
// follow from those counts, and writes the targets.
class Walker {
 public:
  Walker(const ExpertLayout& layout, absl::Span<const int32_t> ids,
         const Manifest& heard)
      : expert_rows(layout.experts / layout.size()),
        layout_(layout),
        ids_(ids),
        heard_(heard),
        owners_(Owners(layout)),
        home_(layout.clusters[layout.rank]),
        reached_(2 * layout.size()) {
    for (auto& cursors : arrived) cursors.resize(layout.size());
    for (auto& cursors : onward) cursors.resize(layout.size());
  }

  // With null, only counts.
  void Walk(Stage* stages) {
    const int64_t top_k = layout_.top_k;
    const int32_t* next_heard = heard_.ids.data();
    for (int source = 0; source < layout_.size(); ++source) {
      if (source == layout_.rank) {
        for (size_t at = 0; at < ids_.size(); at += top_k) {
          Visit(source, ids_.subspan(at, top_k), stages);
        }
      }
      for (int64_t i = 0; i < heard_.tokens[source]; ++i) {
        Visit(source, Token(next_heard, top_k), stages);
        next_heard += top_k;
      }
    }
  }

  // The cursors: for each local expert, and in each stage for each rank.
  std::vector<int64_t> expert_rows;
  std::array<std::vector<int64_t>, 3> arrived;
  std::array<std::vector<int64_t>, 2> onward;

 private:
  int Gateway(Token token) const {
    for (const int32_t id : token) {
      if (id == kDropped) continue;
      if (layout_.clusters[owners_[id]] == home_) return owners_[id];
    }
    return layout_.rank;
  }

  void Visit(int source, Token token, Stage* stages) {
    const int self = layout_.rank;
    const bool foreign = layout_.clusters[source] != home_;
    const int gateway = foreign ? Gateway(token) : self;
    const int stage = source == self ? 0 : gateway == self ? 1 : 2;
    const int64_t row = arrived[stage][stage == 2 ? gateway : source]++;
    const bool forwards = foreign && stage == 1;
    const int64_t first_expert = self * std::ssize(expert_rows);

    reached_.Clear();
    for (size_t slot = 0; slot < token.size(); ++slot) {
      if (token[slot] == kDropped) continue;
      const int owner = owners_[token[slot]];
      const int cluster = layout_.clusters[owner];
      int64_t target = kDropped;
      if (owner == self) {
        target = expert_rows[token[slot] - first_expert]++;
      } else if (cluster == home_
                     ? (stage == 0 || forwards) && reached_.Add(owner)
                     : stage == 0 && reached_.Add(layout_.size() + cluster)) {
        target = Onward(static_cast<int32_t>(onward[stage][owner]++));
      }
      if (stages == nullptr) continue;
      stages[stage].targets[row * token.size() + slot] =
          static_cast<int32_t>(target);
    }
  }

  const ExpertLayout& layout_;
  const absl::Span<const int32_t> ids_;
  const Manifest& heard_;
  const std::vector<int> owners_;
  const int home_;
  Marks reached_;  // The ranks, and after them the clusters, that have a token.
};

absl::Status TooManyRows(int64_t rows) {
  return absl::InvalidArgumentError(
      absl::StrCat("this rank would hold ", rows, " rows or more, and the ",
                   "limit is ", kMaxRows, "; use smaller batches or padding"));
}

}  // namespace

Manifest Announce(const ExpertLayout& layout, absl::Span<const int32_t> ids) {
  const std::vector<int> owners = Owners(layout);
  const int64_t top_k = layout.top_k;
  Marks told(layout.size());
  const auto for_each_destination = [&](auto visit) {
    for (size_t at = 0; at < ids.size(); at += top_k) {
      const Token token = ids.subspan(at, top_k);
      told.Clear();
      told.Add(layout.rank);
      for (const int32_t id : token) {
        if (id != kDropped && told.Add(owners[id])) visit(owners[id], token);
      }
    }
  };

  Manifest manifest = {std::vector<int64_t>(layout.size()), {}};
  for_each_destination([&](int rank, Token) { ++manifest.tokens[rank]; });
  std::vector<int64_t> next = manifest.tokens;
  manifest.ids.resize(ToOffsets(next) * top_k);
  for_each_destination([&](int rank, Token token) {
    std::ranges::copy(token, manifest.ids.begin() + next[rank]++ * top_k);
  });
  return manifest;
}

absl::StatusOr<Routes> FindRoutes(const ExpertLayout& layout,
                                  absl::Span<const int32_t> ids,
                                  const Manifest& heard, int64_t pad_to) {
  // No stage has more rows than this, nor any hop.
  if (const auto slots = std::ssize(ids) + std::ssize(heard.ids);
      slots > kMaxRows) {
    return TooManyRows(slots);
  }
  Walker walker(layout, ids, heard);
  walker.Walk(nullptr);

  Routes routes = {.stages = std::vector<Stage>(CountStages(layout)),
                   .counts = walker.expert_rows,
                   .offsets = {0}};
  for (const int64_t count : routes.counts) {
    routes.offsets.push_back(routes.offsets.back() +
                             (count + pad_to - 1) / pad_to * pad_to);
    if (routes.offsets.back() > kMaxRows) {
      return TooManyRows(routes.offsets.back());
    }
  }
  for (size_t expert = 0; expert < routes.counts.size(); ++expert) {
    walker.expert_rows[expert] = routes.offsets[expert];
    for (int64_t row = routes.offsets[expert] + routes.counts[expert];
         row < routes.offsets[expert + 1]; ++row) {
      routes.padding.push_back(static_cast<int32_t>(row));
    }
  }
  for (size_t i = 0; i < routes.stages.size(); ++i) {
    Stage& stage = routes.stages[i];
    if (i + 1 < routes.stages.size()) {
      stage.sends = walker.onward[i];
      stage.receives = walker.arrived[i + 1];
      stage.onward_rows = ToOffsets(walker.onward[i]);
    }
    stage.rows = ToOffsets(walker.arrived[i]);
    stage.targets.assign(stage.rows * layout.top_k, kDropped);
  }
  walker.Walk(routes.stages.data());
  return routes;
}

}  // namespace weft::moe
