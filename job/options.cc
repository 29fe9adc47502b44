#include "weft/job/options.h"

#include <array>
#include <cstdlib>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "weft/base/parse.h"
#include "weft/base/status_macros.h"
#include "weft/base/variable.h"

namespace weft {
namespace {

constexpr auto kBackendNames =
    std::to_array<std::string_view>({"auto", "shm", "gloo", "mpi", "nccl",
                                     "rccl", "hccl", "bkcl", "cncl", "custom"});

// What people type, and what it stands for.
constexpr std::pair<std::string_view, const char*> kDeviceKinds[] = {
    {"gpu", "gpu"}, {"cuda", "cuda"},  {"hip", "hip"}, {"rocm", "hip"},
    {"npu", "npu"}, {"ascend", "npu"}, {"xpu", "xpu"}, {"mlu", "mlu"},
};

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_size = nullptr;
  // Slurm sets rank 0 in a batch script too, which no launcher has started.
  bool may_set_rank_zero_alone = false;
};

// A launcher that runs inside another comes before it.
constexpr Launcher kLaunchers[] = {
    {"WEFT_RANK", "WEFT_WORLD_SIZE"},
    {"RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE"},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", nullptr, true},
};

class Variables {
 public:
  explicit Variables(absl::FunctionRef<const char*(const char*)> lookup)
      : lookup_(lookup) {}

  // Empty if the variable is unset.
  std::string operator[](const char* name) const {
    return name == nullptr ? "" : TrimVariable(lookup_(name));
  }

  // Leaves `field` alone if the variable is unset.
  template <typename Parse, typename T>
  absl::Status Read(const char* name, Parse parse, T& field) const {
    const std::string text = (*this)[name];
    if (text.empty()) return absl::OkStatus();
    auto parsed = parse(text);
    if (!parsed.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat(name, ": ", parsed.status().message()));
    }
    field = *std::move(parsed);
    return absl::OkStatus();
  }

 private:
  absl::FunctionRef<const char*(const char*)> lookup_;
};

absl::Status ReadRank(const Variables& env, JobOptions& options) {
  for (const Launcher& launcher : kLaunchers) {
    const bool has_rank = !env[launcher.rank].empty();
    const bool has_size = !env[launcher.size].empty();
    const bool in_batch_script =
        launcher.may_set_rank_zero_alone && env[launcher.rank] == "0";
    if (!has_size && (!has_rank || in_batch_script)) continue;
    if (has_rank != has_size) {
      return absl::InvalidArgumentError(absl::StrCat(
          has_rank ? launcher.rank : launcher.size, " is set but ",
          has_rank ? launcher.size : launcher.rank, " is not; set both"));
    }
    WEFT_RETURN_IF_ERROR(env.Read(
        launcher.size,
        [](std::string_view text) { return ParseInt(text, 1, kMaxWorldSize); },
        options.world_size));
    options.single_host = env[launcher.local_size] == env[launcher.size];
    return env.Read(
        launcher.rank,
        [&](std::string_view text) {
          return ParseInt(text, 0, options.world_size - 1);
        },
        options.rank);
  }
  return absl::OkStatus();
}

// torchrun's agent serves a store of its own at MASTER_ADDR:MASTER_PORT. With
// no agent, that is where PyTorch's users expect rank 0 to listen.
absl::Status ReadMaster(const Variables& env, JobOptions& options) {
  std::string host = env["MASTER_ADDR"];
  if (host.empty() || options.world_size == 1) return absl::OkStatus();
  if (host.find(':') != std::string::npos && host.front() != '[') {
    host = absl::StrCat("[", host, "]");
  }
  const auto master =
      Endpoint::Parse(absl::StrCat(host, ":", env["MASTER_PORT"]));
  if (!master.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "MASTER_ADDR and MASTER_PORT: ", master.status().message()));
  }
  bool has_agent = false;
  WEFT_RETURN_IF_ERROR(
      env.Read("TORCHELASTIC_USE_AGENT_STORE", ParseBool, has_agent));
  (has_agent ? options.torchrun_store : options.store) = *master;
  return absl::OkStatus();
}

// What Slurm calls this run, so that two runs which are given the same
// port do not mix. A relay joins runs of different launchers, so it needs a
// name that they share.
std::string DefaultName(const Variables& env, const JobOptions& options) {
  const bool slurm_ranks = env["WEFT_RANK"].empty() && env["RANK"].empty();
  if (options.relay || !slurm_ranks || env["SLURM_JOB_ID"].empty()) return "";
  return absl::StrCat("slurm-", env["SLURM_JOB_ID"]);
}

}  // namespace

std::string_view Name(BackendKind kind) {
  return kBackendNames[static_cast<size_t>(kind)];
}

absl::StatusOr<BackendKind> ParseBackendKind(std::string_view text) {
  const std::string name = NormalizeName(text);
  for (size_t i = 0; i < kBackendNames.size(); ++i) {
    if (name == kBackendNames[i]) return static_cast<BackendKind>(i);
  }
  return absl::InvalidArgumentError(
      absl::StrCat("\"", text, "\" is not a backend: expected one of ",
                   absl::StrJoin(kBackendNames, ", ")));
}

absl::StatusOr<DeviceChoice> DeviceChoice::Parse(std::string_view text) {
  std::string name = NormalizeName(text);
  std::erase(name, ' ');
  if (name == "cpu" || name == "host") return DeviceChoice{.kind = "host"};
  if (name == "auto") return DeviceChoice();

  if (!name.empty() && absl::ascii_isdigit(name[0])) name.insert(0, "gpu:");
  const size_t colon = name.find(':');
  for (const auto& [spelling, kind] : kDeviceKinds) {
    if (name.substr(0, colon) != spelling) continue;
    if (colon == std::string::npos) return DeviceChoice{kind};
    if (int index = 0;
        absl::SimpleAtoi(name.substr(colon + 1), &index) && index >= 0) {
      return DeviceChoice{kind, index};
    }
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "\"", text,
      "\" is not a device: expected auto, host, or one of gpu, cuda, hip, npu, "
      "xpu and mlu, alone or as in cuda:N"));
}

absl::StatusOr<JobOptions> JobOptions::FromEnvironment() {
  return FromVariables([](const char* name) { return std::getenv(name); });
}

absl::StatusOr<JobOptions> JobOptions::FromVariables(
    absl::FunctionRef<const char*(const char*)> lookup) {
  const Variables env(lookup);
  JobOptions options;
  WEFT_RETURN_IF_ERROR(ReadRank(env, options));
  WEFT_RETURN_IF_ERROR(env.Read("WEFT_STORE", Endpoint::Parse, options.store));
  WEFT_RETURN_IF_ERROR(
      env.Read("WEFT_STORE_EXTERNAL", ParseBool, options.store_is_external));
  WEFT_RETURN_IF_ERROR(env.Read("WEFT_RELAY", Endpoint::Parse, options.relay));
  if (!options.store && !options.relay) {
    WEFT_RETURN_IF_ERROR(ReadMaster(env, options));
  }
  WEFT_RETURN_IF_ERROR(
      env.Read("WEFT_BACKEND", ParseBackendKind, options.backend));
  WEFT_RETURN_IF_ERROR(
      env.Read("WEFT_DEVICE", DeviceChoice::Parse, options.device));
  WEFT_RETURN_IF_ERROR(env.Read("WEFT_TIMEOUT", ParseTimeout, options.timeout));
  WEFT_RETURN_IF_ERROR(env.Read("WEFT_PORTS", PortRange::Parse, options.ports));
  options.token = env["WEFT_TOKEN"];
  options.name = env["WEFT_JOB"];
  if (options.name.empty()) options.name = DefaultName(env, options);
  options.cluster = env["WEFT_CLUSTER"];
  options.host = env["WEFT_HOST"];
  options.interface = env["WEFT_INTERFACE"];
  options.dump_directory = env["WEFT_DUMP_DIR"];
  return options;
}

}  // namespace weft
