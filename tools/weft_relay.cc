// weft_relay joins clusters that cannot reach each other. docs/clusters.md is
// its manual.

#include <csignal>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "weft/base/descriptor_limit.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/process_group/link/relay_server.h"
#include "weft/tools/launch/command_line.h"

namespace weft {
namespace {

constexpr char kUsage[] =
    R"(Usage: WEFT_TOKEN=SECRET weft_relay --listen HOST:PORT

Serves rendezvous and passes data between clusters, for any number of jobs, until
SIGTERM or SIGINT. Give their ranks WEFT_RELAY=HOST:PORT, the same WEFT_TOKEN,
and a WEFT_JOB for each job. Port 0 takes a free port.
)";

absl::Status Serve(const Endpoint& endpoint) {
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGTERM);
  sigaddset(&stop, SIGINT);
  sigprocmask(SIG_BLOCK, &stop, nullptr);

  RaiseDescriptorLimit();  // Each rank takes two.

  WEFT_ASSIGN_OR_RETURN(
      const auto relay,
      RelayServer::Start({endpoint, GetVariable("WEFT_TOKEN")}));
  std::cout << "weft_relay: listening on " << relay->endpoint().ToString()
            << '\n'
            << std::flush;
  int signal = 0;
  sigwait(&stop, &signal);
  return absl::OkStatus();
}

int Main(std::vector<std::string> arguments) {
  std::optional<Endpoint> endpoint;
  bool help = false;
  absl::Status status = launch::ParseOnlyFlags(
      std::move(arguments),
      {{"listen", 'l', launch::Read(endpoint, Endpoint::Parse)},
       {"help", 'h', &help}});
  if (status.ok() && help) {
    std::cout << kUsage;
    return 0;
  }
  if (status.ok()) {
    status = endpoint
                 ? Serve(*endpoint)
                 : absl::InvalidArgumentError("--listen HOST:PORT is required");
  }
  if (status.ok()) return 0;
  std::cerr << "weft_relay: " << status.message() << '\n';
  return absl::IsInvalidArgument(status) ? launch::kUsageExitCode : 1;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) { return weft::Main({argv + 1, argv + argc}); }
