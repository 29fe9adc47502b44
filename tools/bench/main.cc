// weft_bench: one rank of a sweep. docs/tools.md is its manual.

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "weft/tools/bench/json.h"
#include "weft/tools/bench/options.h"
#include "weft/tools/bench/report.h"
#include "weft/tools/bench/sweep.h"
#include "weft/tools/bench/table.h"
#include "weft/tools/launch/command_line.h"
#include "weft/tools/launch/rank.h"
#include "weft/weft.h"

namespace weft::bench {
namespace {

// Under a launcher standard output is a pipe, which would hold rows back.
void Print(std::string_view text) {
  absl::PrintF("%s", text);
  std::fflush(stdout);
}

// Leaves in `rows` those that were finished.
absl::Status Sweep(const std::vector<Case>& cases, const Options& options,
                   ProcessGroup& world, Device& device,
                   const std::vector<std::string>& devices,
                   std::vector<Row>& rows) {
  const bool prints = world.rank() == 0;
  if (prints) Print(FormatHeader(options, world, devices));
  int64_t wrong = 0;
  for (const Case& c : cases) {
    WEFT_ASSIGN_OR_RETURN(const Row row, Measure(c, options, world, device));
    rows.push_back(row);
    wrong += row.wrong();
    if (prints) Print(FormatLastRow(rows));
  }
  if (prints) Print(FormatFooter(rows));
  if (wrong == 0) return absl::OkStatus();
  return absl::DataLossError(
      absl::StrCat(wrong, " elements were wrong; see the #wrong columns"));
}

absl::Status RunRank(const Options& options, Job& job) {
  ProcessGroup& world = job.world();
  Device& device = options.device ? job.device() : Device::Host();
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> devices,
                        launch::GatherTexts(world, device.name()));
  WEFT_ASSIGN_OR_RETURN(const std::vector<Case> cases,
                        PlanSweep(options, world));
  const std::string path = world.rank() == 0 ? options.json_path : "";
  WEFT_RETURN_IF_ERROR(WriteReport("--json", path, ""));
  std::vector<Row> rows;
  absl::Status status = Sweep(cases, options, world, device, devices, rows);
  if (!path.empty()) {
    status.Update(WriteReport(
        "--json", path, FormatJson(options, world, devices, rows, status)));
  }
  // Some launchers kill every rank as soon as one exits with an error.
  if (absl::IsDataLoss(status)) world.Barrier().Wait().IgnoreError();
  return status;
}

int Fail(const absl::Status& status, int exit_code) {
  absl::FPrintF(stderr, "weft_bench: %s\n", status.message());
  return exit_code;
}

int Main(const std::vector<std::string>& arguments) {
  const absl::StatusOr<Options> options = ParseOptions(arguments);
  if (!options.ok()) return Fail(options.status(), launch::kUsageExitCode);
  if (options->help) {
    Print(Usage());
    return 0;
  }
  if (absl::Status status = launch::EnterUserDirectory(); !status.ok()) {
    return Fail(status, 1);
  }
  const absl::StatusOr<std::unique_ptr<Job>> job =
      launch::JoinOn(options->device);
  if (!job.ok()) return Fail(job.status(), 1);
  const absl::Status status = RunRank(*options, **job);
  return status.ok() ? 0 : Fail(status, 1);
}

}  // namespace
}  // namespace weft::bench

int main(int argc, char** argv) {
  return weft::bench::Main({argv + 1, argv + argc});
}
