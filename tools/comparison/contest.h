// Times teams against each other. Every round visits every row of every table,
// and there each contender in turn for a few milliseconds, so that contenders
// meet the same machine and each row meets it at many moments.
//
//   Contest contest(settings);
//   contest.AddTable({.contenders = {"Weft", "MPI"}, .peers = 1});
//   contest.AddRow("1 KiB", 1024, {{weft, 2, request}, {mpi, 2, request}});
//   return contest.Run(settings.RoundsOr(9));

#ifndef WEFT_TOOLS_COMPARISON_CONTEST_H_
#define WEFT_TOOLS_COMPARISON_CONTEST_H_

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/tools/comparison/findings.h"
#include "weft/tools/comparison/section.h"
#include "weft/tools/comparison/team.h"

namespace weft::comparison {

enum class Metric : uint8_t {
  // Microseconds a call, from the first rank's start to the last one's end,
  // over as many calls as take about ten milliseconds.
  kCallTime,
  // The others are of one call.
  kLag,      // Milliseconds from the last rank's start to the last one's end.
  kCoreUse,  // The percentage of a core that the busiest rank used.
};

struct Entry {
  Program program;  // Entries with the same program and ranks share a team.
  int ranks = 0;    // Zero sits the row out, which no subject or peer may.
  std::string request;
  Metric metric = Metric::kCallTime;
  int cycle = 1;  // The calls of a turn are a multiple of this.
};

class Contest {
 public:
  explicit Contest(const Settings& settings) : settings_(settings) {}

  void AddTable(Table table);

  // Adds a row to the last table, with an entry for each of its contenders.
  void AddRow(std::string label, int64_t bytes, std::vector<Entry> entries);

  // Shows its progress on standard error. One round comes first that warms up,
  // finds the number of calls, and is not counted. Call it once.
  absl::StatusOr<Tables> Run(int rounds);

 private:
  struct Heat {
    size_t table = 0;
    size_t row = 0;
    std::vector<Entry> entries;
    std::vector<int64_t> calls;  // For each entry.
  };

  absl::StatusOr<double> Measure(const Entry& entry, int64_t calls);
  absl::StatusOr<int64_t> Calibrate(const Entry& entry);

  const Settings& settings_;
  Tables tables_;
  std::vector<Heat> heats_;
  std::map<std::pair<Program, int>, std::unique_ptr<Team>> teams_;
};

}  // namespace weft::comparison

#endif  // WEFT_TOOLS_COMPARISON_CONTEST_H_
