#include "weft/tools/comparison/findings.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace weft::comparison {
namespace {

// Three digits, or all of a whole number's.
std::string Figure(double value) {
  const int decimals = value < 1 ? 3 : (value < 10 ? 2 : (value < 100 ? 1 : 0));
  return absl::StrFormat("%.*f", decimals, value);
}

// The median, and half the range of the middle half of the rounds.
std::string Cell(const std::vector<double>& samples) {
  if (samples.empty()) return "";
  const auto [low, median, high] = QuartilesOf(samples);
  return absl::StrFormat("%s %3.0f%%", Figure(median),
                         median > 0 ? 50 * (high - low) / median : 0);
}

}  // namespace

Quartiles QuartilesOf(std::vector<double> values) {
  std::ranges::sort(values);
  const auto at = [&](double fraction) {
    const double place = fraction * static_cast<double>(values.size() - 1);
    return std::lerp(values[static_cast<size_t>(std::floor(place))],
                     values[static_cast<size_t>(std::ceil(place))],
                     place - std::floor(place));
  };
  return {at(0.25), at(0.5), at(0.75)};
}

std::string FormatSize(int64_t bytes) {
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB"}) {
    if (bytes == 0 || bytes % 1024 != 0) break;
    bytes /= 1024;
    unit = larger;
  }
  return absl::StrCat(bytes, " ", unit);
}

Quartiles RatioOf(const Table& table, const Row& row) {
  Quartiles least;
  for (int peer = 1; peer <= table.peers; ++peer) {
    std::vector<double> ratios = row.samples[peer];
    for (size_t round = 0; round < ratios.size(); ++round) {
      ratios[round] /= row.samples[0][round];
    }
    const Quartiles ratio = QuartilesOf(std::move(ratios));
    if (peer == 1 || ratio.median < least.median) least = ratio;
  }
  return least;
}

std::optional<Verdict> Judge(const Table& table) {
  const Target& target = table.target;
  const bool capped = target.ceiling != 0;
  if (table.rows.empty() || (!capped && target.mean + target.worst == 0)) {
    return std::nullopt;
  }
  Verdict verdict;
  double logarithms = 0;
  for (const Row& row : table.rows) {
    const double figure =
        (capped ? QuartilesOf(row.samples[0]) : RatioOf(table, row)).median;
    logarithms += std::log(figure);
    if (&row == &table.rows.front() ||
        (capped ? figure > verdict.worst : figure < verdict.worst)) {
      verdict.worst = figure;
      verdict.worst_row = row.label;
    }
  }
  if (capped) {
    verdict.met = verdict.worst <= target.ceiling;
  } else {
    verdict.mean =
        std::exp(logarithms / static_cast<double>(table.rows.size()));
    verdict.met = verdict.mean >= target.mean && verdict.worst >= target.worst;
  }
  return verdict;
}

std::string FormatTable(const Table& table) {
  int width = 10;
  for (const Row& row : table.rows) {
    width = std::max(width, static_cast<int>(row.label.size()));
  }
  std::string text = absl::StrFormat("%s (%s; median, spread)\n%*s",
                                     table.title, table.unit, width, "");
  for (const std::string& contender : table.contenders) {
    absl::StrAppendFormat(&text, " %14s", contender);
  }
  text += table.peers > 0 ? "    ratio  quartiles\n" : "\n";
  for (const Row& row : table.rows) {
    absl::StrAppendFormat(&text, "%*s", width, row.label);
    for (const std::vector<double>& samples : row.samples) {
      absl::StrAppendFormat(&text, " %14s", Cell(samples));
    }
    if (table.peers > 0) {
      const auto [low, median, high] = RatioOf(table, row);
      absl::StrAppendFormat(&text, " %7.2fx  %.2f-%.2f", median, low, high);
    }
    text += '\n';
  }
  return text;
}

std::string FormatVerdicts(const Tables& tables) {
  constexpr char kLine[] = "%-22s %7s %7s %9s %9s  %-22s %s\n";
  const auto times = [](double ratio, int decimals) {
    return ratio == 0 ? "" : absl::StrFormat("%.*fx", decimals, ratio);
  };
  std::string text;
  for (const Table& table : tables) {
    const std::optional<Verdict> verdict = Judge(table);
    if (!verdict) continue;
    const Target& target = table.target;
    const bool capped = target.ceiling != 0;
    absl::StrAppendFormat(
        &text, kLine, table.name, times(verdict->mean, 2),
        times(target.mean, 1),
        capped ? absl::StrCat(Figure(verdict->worst), " ", table.unit)
               : times(verdict->worst, 2),
        capped ? absl::StrCat(target.ceiling, " ", table.unit)
               : times(target.worst, 1),
        verdict->worst_row, verdict->met ? "met" : "MISSED");
  }
  if (text.empty()) return text;
  return absl::StrFormat(kLine, "case", "mean", "target", "worst", "target",
                         "at", "verdict") +
         text;
}

}  // namespace weft::comparison
