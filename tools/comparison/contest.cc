#include "weft/tools/comparison/contest.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <utility>

#include "weft/base/status_macros.h"

namespace weft::comparison {
namespace {

constexpr double kTurnMicroseconds = 10'000;

double Evaluate(Metric metric, const std::vector<Sample>& ranks,
                int64_t calls) {
  switch (metric) {
    case Metric::kCallTime:
      return 1e6 * bench::Elapsed(ranks) / static_cast<double>(calls);
    case Metric::kLag:
      return 1e3 * (std::ranges::max(ranks, {}, &Sample::end).end -
                    std::ranges::max(ranks, {}, &Sample::start).start);
    case Metric::kCoreUse:
      break;
  }
  return 100 * std::ranges::max(ranks, {}, &Sample::cpu).cpu /
         bench::Elapsed(ranks);
}

}  // namespace

void Contest::AddTable(Table table) { tables_.push_back(std::move(table)); }

void Contest::AddRow(std::string label, int64_t bytes,
                     std::vector<Entry> entries) {
  std::vector<Row>& rows = tables_.back().rows;
  const size_t count = entries.size();
  heats_.push_back({tables_.size() - 1, rows.size(), std::move(entries),
                    std::vector<int64_t>(count)});
  rows.push_back(
      {std::move(label), bytes, std::vector<std::vector<double>>(count)});
}

absl::StatusOr<double> Contest::Measure(const Entry& entry, int64_t calls) {
  std::unique_ptr<Team>& team = teams_[{entry.program, entry.ranks}];
  if (team == nullptr) {
    WEFT_ASSIGN_OR_RETURN(team,
                          Team::Start(entry.program, entry.ranks, settings_));
  }
  WEFT_ASSIGN_OR_RETURN(const std::vector<Sample> samples,
                        team->Ask(entry.request, calls));
  return Evaluate(entry.metric, samples, calls);
}

absl::StatusOr<int64_t> Contest::Calibrate(const Entry& entry) {
  if (entry.metric != Metric::kCallTime) return 1;
  for (int64_t calls = entry.cycle;; calls *= 8) {
    WEFT_ASSIGN_OR_RETURN(double time, Measure(entry, calls));
    const double turns = time * static_cast<double>(calls) / kTurnMicroseconds;
    if (turns < 0.1) continue;
    if (turns < 2) {  // Then a hiccup may be most of it.
      WEFT_ASSIGN_OR_RETURN(const double again, Measure(entry, calls));
      time = std::min(time, again);
    }
    return entry.cycle *
           std::llround(std::ceil(kTurnMicroseconds / time / entry.cycle));
  }
}

absl::StatusOr<Tables> Contest::Run(int rounds) {
  for (int round = 0; round <= rounds && !heats_.empty(); ++round) {
    if (round == 0) {
      std::fputs("warming up\n", stderr);
    } else {
      std::fprintf(stderr, "round %d of %d\n", round, rounds);
    }
    for (Heat& heat : heats_) {
      for (size_t turn = 0; turn < heat.entries.size(); ++turn) {
        // Nobody always goes first.
        const size_t index = (turn + round) % heat.entries.size();
        const Entry& entry = heat.entries[index];
        if (entry.ranks == 0) continue;
        if (round == 0) {
          WEFT_ASSIGN_OR_RETURN(heat.calls[index], Calibrate(entry));
          continue;
        }
        WEFT_ASSIGN_OR_RETURN(const double value,
                              Measure(entry, heat.calls[index]));
        tables_[heat.table].rows[heat.row].samples[index].push_back(value);
      }
    }
  }
  teams_.clear();
  std::erase_if(tables_, [](const Table& table) { return table.rows.empty(); });
  return std::move(tables_);
}

}  // namespace weft::comparison
