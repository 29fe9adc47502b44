#include "weft/tools/launch/options.h"

#include <cstdint>
#include <numeric>
#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "weft/base/context.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"
#include "weft/tools/launch/command_line.h"

namespace weft::launch {
namespace {

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

int64_t Sum(const std::vector<int>& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{0});
}

absl::StatusOr<std::vector<int>> ParseClusters(std::string_view text) {
  std::vector<int> sizes;
  for (const std::string_view word : absl::StrSplit(text, ',')) {
    const absl::StatusOr<int> size =
        ParseInt(word, 1, kMaxRanksPerNode * kMaxNodes);
    if (!size.ok()) {
      return Refuse("\"", text,
                    "\" is not a list of cluster sizes above zero, ",
                    "such as 1,3");
    }
    sizes.push_back(*size);
  }
  return sizes;
}

// Leaves `field` alone if the variable is unset.
template <typename Parse, typename T>
absl::Status ReadVariable(const char* name, Parse parse, T& field) {
  const std::string text = GetVariable(name);
  if (text.empty()) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(field, WithContext(name, parse(text)));
  return absl::OkStatus();
}

// The launcher always serves the store itself.
absl::Status ReadStore(Options& options) {
  std::optional<Endpoint> store;
  std::optional<Endpoint> relay;
  bool is_external = false;
  WEFT_RETURN_IF_ERROR(ReadVariable("WEFT_STORE", Endpoint::Parse, store));
  WEFT_RETURN_IF_ERROR(ReadVariable("WEFT_RELAY", Endpoint::Parse, relay));
  WEFT_RETURN_IF_ERROR(
      ReadVariable("WEFT_STORE_EXTERNAL", ParseBool, is_external));
  if (relay && !(options.relay && relay == options.store)) {
    return Refuse(
        "WEFT_RELAY is set, but this launcher cannot join a relay that is "
        "running, and would start a separate job; unset it and use --nodes "
        "with --relay, or start each rank with its own WEFT_RANK");
  }
  if (is_external) {
    return Refuse(
        "WEFT_STORE_EXTERNAL is set, but this launcher cannot join a store "
        "that is running; unset it, or start each rank with its own WEFT_RANK");
  }
  if (store && options.store && store != options.store) {
    return Refuse("WEFT_STORE is ", store->ToString(), ", but --store is ",
                  options.store->ToString(), "; give only one");
  }
  if (store) options.store = std::move(store);
  return absl::OkStatus();
}

// The variables that give a rank its place.
absl::Status CheckPlace(const Options& options) {
  for (const char* name : {"WEFT_RANK", "WEFT_LOCAL_RANK", "WEFT_ATTEMPT"}) {
    if (GetVariable(name).empty()) continue;
    return Refuse(name,
                  " is set, but this launcher sets it for each rank; unset it");
  }
  if (!options.clusters.empty() && !GetVariable("WEFT_CLUSTER").empty()) {
    return Refuse(
        "WEFT_CLUSTER is set, but --clusters would replace it; give only one");
  }
  for (const auto& [name, flag, value] :
       {std::tuple("WEFT_LOCAL_WORLD_SIZE", "-n", options.ranks),
        std::tuple("WEFT_NODE_RANK", "--node-rank", options.node_rank)}) {
    const std::string text = GetVariable(name);
    if (text.empty() || ParseInt(text, value, value).ok()) continue;
    return Refuse(name, " is ", text, ", but ", flag, " is ", value,
                  "; make them equal, or unset it");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadVariables(Options& options) {
  WEFT_RETURN_IF_ERROR(CheckPlace(options));
  WEFT_RETURN_IF_ERROR(ReadStore(options));
  WEFT_RETURN_IF_ERROR(
      ReadVariable("WEFT_PORTS", PortRange::Parse, options.ports));
  WEFT_RETURN_IF_ERROR(ReadVariable(
      "WEFT_WORLD_SIZE",
      [](std::string_view text) {
        return ParseInt(text, 1, kMaxRanksPerNode * kMaxNodes);
      },
      options.world_size));
  WEFT_ASSIGN_OR_RETURN(options.timeout, TimeoutFromEnvironment());
  options.token = GetVariable("WEFT_TOKEN");
  return absl::OkStatus();
}

absl::Status CheckWorldSize(const Options& options, int world_size) {
  if (options.world_size.value_or(world_size) != world_size) {
    return Refuse("WEFT_WORLD_SIZE is ", *options.world_size,
                  ", but the job that this launcher would start has ",
                  world_size,
                  " ranks; unset it, or join the launchers of all its ranks "
                  "with --nodes");
  }
  if (options.clusters.empty() || Sum(options.clusters) == world_size) {
    return absl::OkStatus();
  }
  return Refuse("--clusters ", absl::StrJoin(options.clusters, ","),
                " adds up to ", Sum(options.clusters),
                " ranks, but the job has ", world_size);
}

absl::Status Validate(const Options& options) {
  if (options.command.empty()) {
    return Refuse("no program is given; try: -n 4 -- program arguments");
  }
  if (options.ranks < 1 || options.ranks > kMaxRanksPerNode) {
    return Refuse("a node runs 1 to ", kMaxRanksPerNode, " ranks, not ",
                  options.ranks);
  }
  if (options.node_rank < 0 || options.node_rank >= options.nodes) {
    return Refuse("--node-rank ", options.node_rank,
                  " is out of range for --nodes ", options.nodes,
                  "; nodes are numbered from 0");
  }
  if (options.nodes == 1) return CheckWorldSize(options, options.ranks);
  if (!options.store || options.store->port == 0) {
    return Refuse("--nodes ", options.nodes,
                  " needs --store HOST:PORT, the same on every node: an "
                  "address of node 0 and a free port other than 0");
  }
  if (options.token.empty()) {
    return Refuse("--nodes ", options.nodes,
                  " needs WEFT_TOKEN set to the same secret on every node; "
                  "`openssl rand -hex 16` makes one");
  }
  return absl::OkStatus();
}

std::string_view Usage() {
  return R"(Usage: weft_run -n RANKS [OPTION...] -- PROGRAM [ARGUMENT...]

Runs PROGRAM once for each rank, and ends them all if one fails.

  -n, --ranks N          ranks on this node
      --clusters A,B,... cut the job's ranks into clusters of these sizes
      --relay            join the clusters through a relay, on node 0
      --grace TIME       how long the others may go on after a failure (2s)
      --keep-going       report a rank's death, and let the others go on
      --restarts N       start a failed job again, up to N times (0)
      --no-prefix        do not start lines of standard output with the rank
  -h, --help             print this

Across hosts, run it on each with the same WEFT_TOKEN, and:

      --nodes N          how many nodes there are
      --node-rank K      which one this is, from 0
      --store HOST:PORT  where node 0 listens (WEFT_STORE)

The exit code is that of the first rank to fail, or 128 plus its signal.
With --keep-going, a rank that a signal kills is no failure if another succeeds.
)";
}

absl::StatusOr<std::optional<Options>> ParseOptions(
    std::vector<std::string> arguments) {
  Options options;
  std::optional<int> ranks;
  std::optional<int> node_rank;
  bool no_prefix = false;
  bool help = false;
  const std::vector<Flag> flags = {
      {"ranks", 'n', ReadInt(ranks, 1, kMaxRanksPerNode)},
      {"clusters", 0, Read(options.clusters, ParseClusters)},
      {"relay", 0, &options.relay},
      {"grace", 0, Read(options.grace, ParseTimeout)},
      {"keep-going", 0, &options.keep_going},
      {"restarts", 0, ReadInt(options.restarts, 0, kMaxRestarts)},
      {"no-prefix", 0, &no_prefix},
      {"nodes", 0, ReadInt(options.nodes, 1, kMaxNodes)},
      {"node-rank", 0, ReadInt(node_rank, 0, kMaxNodes - 1)},
      {"store", 0, Read(options.store, Endpoint::Parse)},
      {"help", 'h', &help},
  };
  WEFT_ASSIGN_OR_RETURN(options.command,
                        ParseFlags(std::move(arguments), flags));
  if (help) return std::nullopt;

  if (!ranks && options.nodes == 1 && !options.clusters.empty() &&
      Sum(options.clusters) <= kMaxRanksPerNode) {
    ranks = Sum(options.clusters);
  }
  if (!ranks) {
    return Refuse("-n must say how many ranks this node runs, from 1 to ",
                  kMaxRanksPerNode, "; see --help");
  }
  if (options.nodes > 1 && !node_rank) {
    return Refuse("--nodes ", options.nodes, " needs --node-rank, from 0 to ",
                  options.nodes - 1);
  }
  options.ranks = *ranks;
  options.node_rank = node_rank.value_or(0);
  options.prefix_stdout = !no_prefix;
  WEFT_RETURN_IF_ERROR(ReadVariables(options));
  WEFT_RETURN_IF_ERROR(Validate(options));
  return options;
}

}  // namespace weft::launch
