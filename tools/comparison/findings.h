// What a section of the comparison has found, and the statistics of it.

#ifndef WEFT_TOOLS_COMPARISON_FINDINGS_H_
#define WEFT_TOOLS_COMPARISON_FINDINGS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace weft::comparison {

struct Quartiles {
  double low = 0;
  double median = 0;
  double high = 0;
};

// Interpolates between neighbours. There is at least one value.
Quartiles QuartilesOf(std::vector<double> values);

// "16 B", "64 KiB".
std::string FormatSize(int64_t bytes);

struct Row {
  std::string label;
  int64_t bytes = 0;  // Zero if the row is not about a size.
  // For each contender, what it measured in each round. Empty if it sat out.
  std::vector<std::vector<double>> samples;
};

// A limit that is zero does not apply.
struct Target {
  double mean = 0;     // The least geometric mean of the rows' ratios.
  double worst = 0;    // The least ratio of any row.
  double ceiling = 0;  // The most that any row's subject may measure.
};

struct Table {
  std::string name;   // As --cases takes it.
  std::string title;  // For people.
  std::string unit = "us";
  // The first is the subject, and the next `peers` are what its ratio is taken
  // against. The rest are there for reference. Less is better.
  std::vector<std::string> contenders;
  int peers = 0;
  Target target;
  bool plotted = false;
  std::vector<Row> rows;
};

using Tables = std::vector<Table>;

// How many times better the subject is than its best peer. Each round gives a
// ratio of its own, so that what slows a whole round cancels. The best peer is
// the one that gives the least median. The table must have peers.
Quartiles RatioOf(const Table& table, const Row& row);

struct Verdict {
  double mean = 0;   // Of the ratios. Zero for a ceiling.
  double worst = 0;  // The least ratio or, for a ceiling, the most measured.
  std::string worst_row;
  bool met = false;
};

// Nothing if the table has no target or no rows.
std::optional<Verdict> Judge(const Table& table);

std::string FormatTable(const Table& table);

// A line for each table that has a verdict, or nothing if none has.
std::string FormatVerdicts(const Tables& tables);

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_FINDINGS_H_
