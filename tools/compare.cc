// Measures Weft beside the alternatives, in one run. docs/performance.md has
// the method and the current figures.

#include <cstdint>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/tools/comparison/link.h"
#include "weft/tools/lab/host.h"
#include "weft/tools/launch/command_line.h"

namespace weft {
namespace {

constexpr char kUsage[] = R"(Usage: compare [--size SIZE] [--rounds N]

Times collectives between two clusters, across a 1 Gbit/s link between network
namespaces. It needs iproute2, and touches no real network.

  --size SIZE  of the data, a multiple of 16 bytes up to 1G (64M)
  --rounds N   how often each method is timed (5)
)";

absl::Status Compare(std::vector<std::string> arguments) {
  int64_t size = 64 << 20;
  int rounds = 5;
  bool help = false;
  WEFT_RETURN_IF_ERROR(launch::ParseOnlyFlags(
      std::move(arguments), {{"size", 0, launch::Read(size, ParseSize)},
                             {"rounds", 0, launch::ReadInt(rounds, 1, 1000)},
                             {"help", 'h', &help}}));
  if (help) {
    std::cout << kUsage;
    return absl::OkStatus();
  }
  if (size == 0 || size % 16 != 0 || size > 1 << 30) {
    return absl::InvalidArgumentError(
        "--size takes a multiple of 16 bytes, up to 1G");
  }
  WEFT_RETURN_IF_ERROR(lab::OpenLab());
  WEFT_ASSIGN_OR_RETURN(const auto series,
                        comparison::MeasureLink(size, rounds));
  std::cout << comparison::FormatLink(series, size);
  return absl::OkStatus();
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  const absl::Status status = weft::Compare({argv + 1, argv + argc});
  if (!status.ok()) std::cerr << "compare: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
