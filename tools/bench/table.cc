#include "weft/tools/bench/table.h"

#include <cstdint>
#include <optional>
#include <set>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace weft::bench {
namespace {

std::string Titles(std::string_view collective) {
  constexpr char kLeft[] = "#%11s %12s %9s %8s %5s";
  constexpr char kHalf[] = " %11s %8s %8s %7s";
  const std::string names =
      absl::StrFormat(kHalf, "time", "algbw", "busbw", "#wrong");
  const std::string units =
      absl::StrFormat(kHalf, "(us)", "(GB/s)", "(GB/s)", "");
  return absl::StrCat(
      absl::StrFormat("#\n# %-48s%28s%36s\n", collective, "out-of-place",
                      "in-place"),
      absl::StrFormat(kLeft, "size", "count", "type", "op", "root"), names,
      names, "\n", absl::StrFormat(kLeft, "(B)", "(elements)", "", "", ""),
      units, units.substr(0, units.rfind(')') + 1), "\n");
}

std::string Columns(const std::optional<Measurement>& m) {
  if (!m)
    return absl::StrFormat(" %11s %8s %8s %7s", "N/A", "N/A", "N/A", "N/A");
  return absl::StrFormat(" %11.2f %8.2f %8.2f %7d", m->microseconds, m->algbw,
                         m->busbw, m->wrong);
}

}  // namespace

std::string FormatHeader(const Options& options, const ProcessGroup& group,
                         absl::Span<const std::string> devices) {
  std::set<std::string_view> hosts, clusters;
  std::string ranks;
  for (const Member& member : group.members()) {
    hosts.insert(member.host);
    clusters.insert(member.cluster);
    absl::StrAppendFormat(
        &ranks, "#   rank %2d  pid %7d  host %s%s%s%s\n", member.job_rank,
        member.pid, member.host, member.cluster.empty() ? "" : "  cluster ",
        member.cluster,
        options.device ? "  device " + devices[member.job_rank] : "");
  }
  return absl::StrFormat(
      "# weft_bench  minbytes %d  maxbytes %d  stepfactor %d  warmup_iters %d  "
      "iters %d\n# backend %s  ranks %d  hosts %d  clusters %d\n%s",
      options.min_bytes, options.max_bytes, options.factor, options.warmups,
      options.iterations, group.backend_name(), group.size(), hosts.size(),
      clusters.size(), ranks);
}

std::string FormatLastRow(absl::Span<const Row> rows) {
  const Row& row = rows.back();
  const Case& c = row.what;
  const bool first =
      rows.size() == 1 ||
      rows[rows.size() - 2].what.collective.name != c.collective.name;
  return absl::StrFormat(
      "%s%12d %12d %9s %8s %5d%s%s\n", first ? Titles(c.collective.name) : "",
      c.bytes(), c.count(),
      c.collective.kind == Kind::kBarrier ? "none" : Name(c.dtype),
      c.op ? Name(*c.op) : "none", c.root, Columns(row.out_of_place),
      Columns(row.in_place));
}

std::string FormatFooter(absl::Span<const Row> rows) {
  int64_t wrong = 0;
  double busbw = 0;
  int measurements = 0;
  for (const Row& row : rows) {
    wrong += row.wrong();
    if (row.what.collective.kind == Kind::kBarrier) continue;
    for (const auto& m : {row.out_of_place, row.in_place}) {
      busbw += m ? m->busbw : 0;
      measurements += m ? 1 : 0;
    }
  }
  // In nccl-tests' words, which scripts look for.
  return absl::StrFormat(
      "#\n# Out of bounds values : %d %s\n# Avg bus bandwidth    : %g\n", wrong,
      wrong == 0 ? "OK" : "FAILED",
      measurements == 0 ? 0 : busbw / measurements);
}

}  // namespace weft::bench
