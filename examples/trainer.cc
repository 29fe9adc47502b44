#include "weft/examples/trainer.h"

#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "weft/examples/text.h"
#include "weft/tools/launch/command_line.h"
#include "weft/tools/launch/launch.h"
#include "weft/tools/launch/rank.h"

namespace weft::examples {
namespace {

constexpr char kUsage[] = R"(Usage: %s [FLAG...]

Trains %s on two clusters, and checks the outcome.

  --text FILE    what to learn from (Weft's README and docs)
  --steps N      how many batches to learn from (600)
  --device NAME  where the communicated tensors are: host, cuda, ..., or auto
                 for what WEFT_DEVICE gives each rank (host)
  --cpu-cluster NAME
                 a cluster that keeps them on the host all the same
%s)";
constexpr char kKillUsage[] =
    "  --kill-rank R  kill that rank half way, and go on without it\n";

// When it launches itself.
constexpr int kOwnRanks = 4;

struct Settings {
  std::string text_path;
  int steps = 600;
  int kill_rank = -1;
  std::optional<DeviceChoice> device;
  std::optional<std::string> cpu_cluster;
};

absl::Status CheckVictim(int rank, int size) {
  if (rank < 0 || (rank < size && size > 1)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("--kill-rank %d needs a job that has that rank and "
                      "another, not one of %d",
                      rank, size));
}

// Only rank 0 needs the file.
absl::StatusOr<Text> ShareText(ProcessGroup& world, const std::string& path) {
  Text text;
  if (world.rank() == 0) {
    WEFT_ASSIGN_OR_RETURN(text, LoadText(path));
  }
  uint64_t size = text.bytes.size();
  WEFT_RETURN_IF_ERROR(world.Broadcast(ViewOne(size), 0).Wait());
  text.bytes.resize(size);
  WEFT_RETURN_IF_ERROR(world.Broadcast(View(text.bytes), 0).Wait());
  return text;
}

void Introduce(const ProcessGroup& world, const Text& text,
               const std::vector<std::string>& devices) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>>
      places;
  for (const Member& member : world.members()) {
    const std::string& device = devices[member.job_rank];
    places[{member.cluster, member.host}].push_back(
        absl::StrCat(member.job_rank,
                     device == Device::Host().name() ? "" : " on " + device));
  }
  absl::PrintF("Training on %d bytes of %s, over %s:\n", text.bytes.size(),
               text.description, world.backend_name());
  for (const auto& [place, ranks] : places) {
    const auto& [cluster, host] = place;
    absl::PrintF("  %shost %s: rank%s %s\n",
                 cluster.empty() ? "" : "cluster " + cluster + ", ", host,
                 ranks.size() > 1 ? "s" : "", absl::StrJoin(ranks, ", "));
  }
  absl::PrintF("\n");
}

absl::Status RunRank(const Trainer& trainer, const Settings& settings,
                     std::string_view cluster) {
  const std::optional<DeviceChoice> choice =
      cluster == settings.cpu_cluster ? DeviceChoice{"host"} : settings.device;
  WEFT_ASSIGN_OR_RETURN(const auto job, launch::JoinOn(choice));
  ProcessGroup& world = job->world();
  Device& device = choice ? job->device() : Device::Host();
  WEFT_ASSIGN_OR_RETURN(const Text text, ShareText(world, settings.text_path));
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> devices,
                        launch::GatherTexts(world, device.name()));
  if (world.rank() == 0) Introduce(world, text, devices);
  return trainer.train(
      *job, {text.bytes, settings.steps, settings.kill_rank, device});
}

// Returns the exit code.
absl::StatusOr<int> Run(const Trainer& trainer, const Settings& settings,
                        std::vector<std::string> arguments) {
  WEFT_RETURN_IF_ERROR(launch::EnterUserDirectory());
  WEFT_ASSIGN_OR_RETURN(const JobOptions job, JobOptions::FromEnvironment());
  const bool is_rank =
      job.world_size > 1 || std::getenv("WEFT_RANK") != nullptr;
  WEFT_RETURN_IF_ERROR(
      CheckVictim(settings.kill_rank, is_rank ? job.world_size : kOwnRanks));
  if (is_rank) {
    WEFT_RETURN_IF_ERROR(RunRank(trainer, settings, job.cluster));
    return 0;
  }

  // A bad text gets one message here, rather than one from each rank.
  WEFT_RETURN_IF_ERROR(LoadText(settings.text_path).status());
  if (settings.device && !settings.cpu_cluster) {
    arguments.insert(arguments.begin(), "--cpu-cluster=1");
  }
  std::error_code error;
  arguments.insert(arguments.begin(),
                   std::filesystem::read_symlink("/proc/self/exe", error));
  if (error) return absl::ErrnoToStatus(error.value(), "finding this program");
  launch::Options options = {.command = std::move(arguments),
                             .ranks = kOwnRanks,
                             .clusters = {kOwnRanks - 1, 1},
                             .prefix_stdout = false,
                             .name = trainer.name};
  options.keep_going = settings.kill_rank >= 0;
  return launch::Launch(options);
}

}  // namespace

int Main(const Trainer& trainer, const std::vector<std::string>& arguments) {
  const auto fail = [&](const absl::Status& status, int exit_code) {
    absl::FPrintF(stderr, "%s: %s\n", trainer.name, status.message());
    return exit_code;
  };
  // Shows progress as it is made, though standard output is a pipe.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Settings settings;
  bool help = false;
  std::vector<launch::Flag> flags = {
      {"text", 0, launch::ReadPath(settings.text_path)},
      {"steps", 0, launch::ReadInt(settings.steps, 1, 100'000)},
      {"device", 0, launch::Read(settings.device, DeviceChoice::Parse)},
      {"cpu-cluster", 0,
       [&](std::string_view name) {
         settings.cpu_cluster = absl::StripAsciiWhitespace(name);
         return absl::OkStatus();
       }},
      {"help", 'h', &help}};
  if (trainer.survives_deaths) {
    flags.push_back({"kill-rank", 0,
                     launch::ReadInt(settings.kill_rank, 0, kMaxWorldSize)});
  }
  const absl::Status parsed = launch::ParseOnlyFlags(arguments, flags);
  if (!parsed.ok()) return fail(parsed, launch::kUsageExitCode);
  if (help) {
    absl::PrintF(kUsage, trainer.name, trainer.model,
                 trainer.survives_deaths ? kKillUsage : "");
    return 0;
  }
  const absl::StatusOr<int> exit_code = Run(trainer, settings, arguments);
  return exit_code.ok() ? *exit_code : fail(exit_code.status(), 1);
}

void Checks::Add(bool holds, std::string_view claim) {
  absl::PrintF("  %-6s %s\n", holds ? "ok" : "FAILED", claim);
  passed_ = passed_ && holds;
}

void Checks::AddLearned(double loss, std::string_view text) {
  const double entropy = UnigramEntropy(text);
  learned_ = loss < entropy;
  Add(learned_, absl::StrFormat(
                    "the loss, %.4f, is below the text's unigram entropy, %.4f",
                    loss, entropy));
}

void Checks::AddMatch(double loss, double alone, double tolerance) {
  Add(std::abs(loss - alone) <= tolerance,
      absl::StrFormat("one process on the whole batch reaches %.4f, within %g",
                      alone, tolerance));
}

absl::Status Checks::status() const {
  if (passed_) return absl::OkStatus();
  return absl::InternalError(
      learned_ ? "a check failed; please report it with this output"
               : "the model learned too little; try more --steps");
}

}  // namespace weft::examples
