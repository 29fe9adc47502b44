// Measures Weft beside the alternatives, in one run. docs/tools.md describes
// the program, and docs/performance.md has the current figures.

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/tools/bench/report.h"
#include "weft/tools/comparison/collectives.h"
#include "weft/tools/comparison/json.h"
#include "weft/tools/comparison/link.h"
#include "weft/tools/comparison/moe.h"
#include "weft/tools/comparison/plot.h"
#include "weft/tools/comparison/pytorch.h"
#include "weft/tools/launch/command_line.h"

namespace weft::comparison {
namespace {

using bench::WriteReport;
using Names = std::vector<std::string>;

// The last two may leave this host's network for good.
std::vector<Section> Sections() {
  return {CollectivesSection(), ExtrasSection(), PyTorchSection(), MoeSection(),
          LinkSection()};
}

constexpr char kUsage[] = R"(Usage: compare [OPTION...]

Times Weft beside Open MPI, MPICH and Gloo in interleaved rounds, and checks
every result. --config=intel_mpi adds Intel MPI. It uses no real network. Lists
are separated by commas.

  --sections LIST  run these sections (all)
  --cases LIST     run these cases, as well as any sections named
  --sizes LIST     multiples of 16 bytes up to 1G (each case has its own)
  --rounds N       how often each contender is timed (9; across the link, 5)
  --cores N        how many cores the ranks on one host share (2)
  --unpinned       let those ranks move between the cores
  --baseline FILE  time collectives against another build's weft_worker instead
  --json FILE      also write every figure there
  --plot FILE      draw the ratios there, as SVG

Sections, and their cases:
)";

struct Options {
  Settings settings;
  std::string json;
  std::string plot;
  bool help = false;
};

// Adds each name of a list to `chosen`.
launch::FlagReader ReadNames(const Names& known, Names& chosen) {
  return [&](std::string_view list) {
    for (const std::string_view word : absl::StrSplit(list, ',')) {
      chosen.push_back(absl::StrReplaceAll(NormalizeName(word), {{"-", "_"}}));
      if (std::ranges::find(known, chosen.back()) == known.end()) {
        return absl::InvalidArgumentError(absl::StrCat(
            "\"", word, "\" is not one of ", absl::StrJoin(known, ", ")));
      }
    }
    return absl::OkStatus();
  };
}

absl::StatusOr<std::vector<int64_t>> ParseSizes(std::string_view list) {
  std::vector<int64_t> sizes;
  for (const std::string_view word : absl::StrSplit(list, ',')) {
    WEFT_ASSIGN_OR_RETURN(const int64_t size, ParseSize(word));
    if (size == 0 || size % 16 != 0 || size > 1 << 30) {
      return absl::InvalidArgumentError(absl::StrCat(
          "\"", word, "\" is not a multiple of 16 bytes, up to 1G"));
    }
    sizes.push_back(size);
  }
  return sizes;
}

// The first `count` that this process may use, or as many as there are.
std::vector<int> FirstCores(int count) {
  cpu_set_t allowed = {};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE && std::ssize(cores) < count; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

// Beside the program, unless that is itself among the runfiles of a test.
std::string FindRunfiles() {
  std::error_code ignored;
  const char* const of_test = std::getenv("TEST_SRCDIR");
  return absl::StrCat(
      of_test != nullptr
          ? of_test
          : std::filesystem::read_symlink("/proc/self/exe", ignored).string() +
                ".runfiles",
      "/weft");
}

absl::StatusOr<Options> ParseOptions(Names arguments) {
  Names all_sections;
  Names all_cases;
  for (const Section& section : Sections()) {
    all_sections.push_back(section.name);
    all_cases.insert(all_cases.end(), section.cases.begin(),
                     section.cases.end());
  }
  Options options;
  Settings& settings = options.settings;
  Names sections;
  int cores = 2;
  WEFT_RETURN_IF_ERROR(launch::ParseOnlyFlags(
      std::move(arguments),
      {{"sections", 0, ReadNames(all_sections, sections)},
       {"cases", 0, ReadNames(all_cases, settings.cases)},
       {"sizes", 0, launch::Read(settings.sizes, ParseSizes)},
       {"rounds", 0, launch::ReadInt(settings.rounds, 1, 1000)},
       {"cores", 0, launch::ReadInt(cores, 1, CPU_SETSIZE)},
       {"unpinned", 0, &settings.unpinned},
       {"baseline", 0, launch::ReadPath(settings.baseline)},
       {"json", 0, launch::ReadPath(options.json)},
       {"plot", 0, launch::ReadPath(options.plot)},
       {"help", 'h', &options.help}}));
  if (sections.empty() && settings.cases.empty()) sections = all_sections;
  for (const Section& section : Sections()) {
    if (std::ranges::count(sections, section.name) == 0) continue;
    settings.cases.insert(settings.cases.end(), section.cases.begin(),
                          section.cases.end());
  }
  settings.cores = FirstCores(cores);
  settings.runfiles = FindRunfiles();
  return options;
}

std::string DescribeMachine(const Settings& settings) {
  std::string model = "this machine";
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line);) {
    if (const size_t colon = line.find(": ");
        line.starts_with("model name") && colon != std::string::npos) {
      model = line.substr(colon + 2);
    }
  }
  return absl::StrCat(settings.cores.size(), " cores of ", model);
}

absl::Status RunSections(const Settings& settings, Tables& tables) {
  for (const Section& section : Sections()) {
    if (std::ranges::none_of(section.cases, [&](const std::string& name) {
          return settings.Wants(name);
        })) {
      continue;
    }
    std::cerr << "section " << section.name << '\n';
    WEFT_ASSIGN_OR_RETURN(Tables found, section.run(settings));
    for (Table& table : found) {
      std::cout << FormatTable(table) << '\n' << std::flush;
      tables.push_back(std::move(table));
    }
  }
  return absl::OkStatus();
}

absl::Status Compare(const Options& options) {
  if (options.help) {
    std::cout << kUsage;
    for (const Section& section : Sections()) {
      std::cout << "  " << section.name << ": "
                << absl::StrJoin(section.cases, ", ") << '\n';
    }
    return absl::OkStatus();
  }
  WEFT_RETURN_IF_ERROR(launch::EnterUserDirectory());
  WEFT_RETURN_IF_ERROR(WriteReport("--json", options.json, ""));
  WEFT_RETURN_IF_ERROR(WriteReport("--plot", options.plot, ""));

  const std::string machine = DescribeMachine(options.settings);
  std::cout << "On " << machine
            << ". A ratio above 1 favours the first column.\n\n"
            << std::flush;
  Tables tables;
  absl::Status status = RunSections(options.settings, tables);
  std::cout << FormatVerdicts(tables);
  status.Update(
      WriteReport("--json", options.json, FormatJson(tables, machine, status)));
  status.Update(
      WriteReport("--plot", options.plot, FormatPlot(tables, machine)));
  return status;
}

}  // namespace
}  // namespace weft::comparison

int main(int argc, char** argv) {
  const auto options = weft::comparison::ParseOptions({argv + 1, argv + argc});
  const absl::Status status =
      options.ok() ? weft::comparison::Compare(*options) : options.status();
  if (status.ok()) return 0;
  std::cerr << "compare: " << status.message() << '\n';
  return options.ok() ? 1 : weft::launch::kUsageExitCode;
}
