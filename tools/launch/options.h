// What to launch, and how weft_run's command line says it.

#ifndef WEFT_TOOLS_LAUNCH_OPTIONS_H_
#define WEFT_TOOLS_LAUNCH_OPTIONS_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "weft/base/timeout.h"
#include "weft/net/endpoint.h"
#include "weft/net/port_range.h"

namespace weft::launch {

inline constexpr int kMaxRanksPerNode = 1024;
inline constexpr int kMaxNodes = 4096;
inline constexpr int kMaxRestarts = 1000000;

struct Options {
  // The program, found as a shell would find it, and its arguments.
  std::vector<std::string> command;
  // How many ranks this node runs.
  int ranks = 1;
  // The size of each cluster, in rank order over the whole job. If empty, ranks
  // inherit WEFT_CLUSTER.
  std::vector<int> clusters;

  // Whether to serve a relay, and have clusters talk through it alone.
  bool relay = false;

  int nodes = 1;
  int node_rank = 0;
  // Where node 0 listens, and the secret that admits the others. A single node
  // needs neither: it then takes a free loopback port and makes a token.
  std::optional<Endpoint> store;
  std::string token;
  // How long the nodes wait for each other to arrive.
  absl::Duration timeout = kDefaultTimeout;

  // How long the other ranks may go on once one has failed.
  absl::Duration grace = absl::Seconds(2);
  // Whether lines of standard output start with their rank. Those of standard
  // error always do.
  bool prefix_stdout = true;
  // What the launcher's own messages start with.
  std::string name = "weft_run";

  // Whether the other ranks run to their end whatever becomes of one. The job
  // then succeeds if a rank did, and none failed except by a signal.
  bool keep_going = false;
  // How often a job that fails is started again, each time with a new store.
  int restarts = 0;

  // The ports from which a free one is taken.
  std::optional<PortRange> ports;
  // How many ranks the user expects the whole job to have.
  std::optional<int> world_size;
};

// Refuses options that are incomplete or contradict each other.
absl::Status Validate(const Options& options);

// Refuses clusters, or an expected size, that do not match `world_size` ranks.
absl::Status CheckWorldSize(const Options& options, int world_size);

// Takes in the variables that the launcher would otherwise replace for its
// ranks, and those that are meant for it. Refuses by name one that it cannot
// honour. Calling it again changes nothing.
absl::Status ReadVariables(Options& options);

// weft_run's --help.
std::string_view Usage();

// Reads weft_run's arguments and variables. The result is valid, or nullopt if
// the user asks for help.
absl::StatusOr<std::optional<Options>> ParseOptions(
    std::vector<std::string> arguments);

}  // namespace weft::launch

#endif  // WEFT_TOOLS_LAUNCH_OPTIONS_H_
