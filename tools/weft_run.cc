// weft_run starts the ranks of a job. docs/tools.md is its manual.

#include <csignal>
#include <iostream>

#include "absl/status/status.h"
#include "weft/tools/launch/command_line.h"
#include "weft/tools/launch/launch.h"

int main(int argc, char** argv) {
  namespace launch = weft::launch;
  // A script's background jobs start with SIGINT ignored.
  std::signal(SIGINT, SIG_DFL);

  const auto options = launch::ParseOptions({argv + 1, argv + argc});
  const absl::Status status =
      options.ok() ? launch::EnterUserDirectory() : options.status();
  if (!status.ok()) {
    std::cerr << "weft_run: " << status.message() << '\n';
    return launch::kUsageExitCode;
  }
  if (!options->has_value()) {
    std::cout << launch::Usage();
    return 0;
  }
  return launch::Launch(**options);
}
