// Trains a small language model, data-parallel, across two unequal clusters.
//
// Started alone, it launches four copies of itself. Under a launcher it is one
// rank of whatever job that makes. Train() is the part to copy.

#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "weft/examples/model.h"
#include "weft/examples/text.h"
#include "weft/tools/launch/command_line.h"
#include "weft/tools/launch/launch.h"
#include "weft/weft.h"

namespace weft::examples {
namespace {

constexpr char kUsage[] = R"(Usage: train [--text FILE] [--steps N]

Trains a byte-level language model on two clusters, and checks the outcome.

  --text FILE  what to learn from (Weft's README and docs)
  --steps N    how many batches to learn from (600)
)";

// How far, in bits a byte, the loss may lie from that of a single process. The
// two add up the same numbers in another order, and so round differently.
constexpr double kTolerance = 0.001;

struct Settings {
  std::string text_path;
  int steps = 600;
};

double Seconds() {
  using Clock = std::chrono::steady_clock;
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

template <typename Container>
Tensor View(Container&& values) {
  return Tensor::Borrow(absl::MakeSpan(values.data(), values.size()));
}

template <typename T>
Tensor ViewOne(T& value) {
  return Tensor::Borrow(absl::MakeSpan(&value, 1));
}

absl::Status Sum(ProcessGroup& world, const Tensor& tensor) {
  return world.AllReduce(tensor, tensor, ReduceOp::kSum).Wait();
}

absl::StatusOr<Model> Train(ProcessGroup& world, std::string_view text,
                            int steps) {
  // Every rank starts from rank 0's weights.
  Model model;
  if (world.rank() == 0) model.Randomize();
  WEFT_RETURN_IF_ERROR(world.Broadcast(View(model.weights()), 0).Wait());

  const double start = Seconds();
  double communicating = 0;
  for (int step = 0; step < steps; ++step) {
    // Each takes its share of the batch. The sum is the whole batch's gradient,
    // with the same bits on every rank, so their weights never drift apart.
    double loss = model.Backward(text, step, world.rank(), world.size());
    const double before = Seconds();
    WEFT_RETURN_IF_ERROR(Sum(world, View(model.gradient())));
    communicating += Seconds() - before;
    model.Update(step, steps);

    if (step == 0 || (step + 1) * 10 / steps > step * 10 / steps) {
      WEFT_RETURN_IF_ERROR(Sum(world, ViewOne(loss)));
      if (world.rank() != 0) continue;
      absl::PrintF("  step %4d   loss %.3f bits a byte\n", step + 1, loss);
    }
  }
  if (world.rank() == 0) {
    absl::PrintF(
        "\nThat took %.2f s. Rank 0 spent %.2f s of it communicating (or "
        "waiting for\nthe others) in %d all-reduces of %d KiB.\n\n",
        Seconds() - start, communicating, steps,
        model.gradient().size_bytes() / 1024);
  }
  return model;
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

void Introduce(const ProcessGroup& world, const Text& text) {
  std::map<std::pair<std::string, std::string>, std::vector<int>> places;
  for (const Member& member : world.members()) {
    places[{member.cluster, member.host}].push_back(member.job_rank);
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

// How many ranks hold exactly the weights of rank 0.
absl::StatusOr<int> CountIdentical(ProcessGroup& world, Model& model) {
  const Tensor mine = View(model.weights());
  std::vector<float> first(model.weights().size());
  WEFT_RETURN_IF_ERROR(world.Broadcast(mine, View(first), 0).Wait());
  int same = std::memcmp(mine.data(), first.data(), mine.nbytes()) == 0 ? 1 : 0;
  WEFT_RETURN_IF_ERROR(Sum(world, ViewOne(same)));
  return same;
}

// The same training on the whole of each batch, without Weft.
Model TrainAlone(std::string_view text, int steps) {
  Model model;
  model.Randomize();
  for (int step = 0; step < steps; ++step) {
    model.Backward(text, step, /*share=*/0, /*shares=*/1);
    model.Update(step, steps);
  }
  return model;
}

absl::Status Verify(const Model& model, std::string_view text, int steps,
                    int identical, int ranks) {
  bool passed = true;
  const auto check = [&passed](bool holds, const std::string& claim) {
    absl::PrintF("  %-6s %s\n", holds ? "ok" : "FAILED", claim);
    passed = passed && holds;
  };
  check(identical == ranks,
        absl::StrFormat("%d of %d ranks hold the same weights, bit for bit",
                        identical, ranks));
  const double loss = model.Loss(text);
  const double entropy = UnigramEntropy(text);
  check(loss < entropy,
        absl::StrFormat(
            "the loss, %.4f, is below the text's unigram entropy, %.4f", loss,
            entropy));
  const double alone = TrainAlone(text, steps).Loss(text);
  check(
      std::abs(loss - alone) <= kTolerance,
      absl::StrFormat("one process on the whole batch reaches %.4f, within %g",
                      alone, kTolerance));
  if (passed) return absl::OkStatus();
  return absl::InternalError(
      loss >= entropy ? "the model learned too little; try more --steps"
                      : "a check failed; please report it with this output");
}

absl::Status RunRank(const Settings& settings) {
  WEFT_ASSIGN_OR_RETURN(const auto job, Job::FromEnvironment());
  ProcessGroup& world = job->world();
  WEFT_ASSIGN_OR_RETURN(const Text text, ShareText(world, settings.text_path));
  if (world.rank() == 0) Introduce(world, text);
  WEFT_ASSIGN_OR_RETURN(Model model, Train(world, text.bytes, settings.steps));
  WEFT_ASSIGN_OR_RETURN(const int identical, CountIdentical(world, model));
  if (world.rank() != 0) return absl::OkStatus();
  return Verify(model, text.bytes, settings.steps, identical, world.size());
}

// Returns the exit code.
absl::StatusOr<int> Run(const Settings& settings,
                        std::vector<std::string> arguments) {
  WEFT_RETURN_IF_ERROR(launch::EnterUserDirectory());
  WEFT_ASSIGN_OR_RETURN(const JobOptions job, JobOptions::FromEnvironment());
  if (job.world_size > 1 || std::getenv("WEFT_RANK") != nullptr) {
    WEFT_RETURN_IF_ERROR(RunRank(settings));
    return 0;
  }

  // A bad text gets one message here, rather than one from each rank.
  WEFT_RETURN_IF_ERROR(LoadText(settings.text_path).status());
  std::error_code error;
  arguments.insert(arguments.begin(),
                   std::filesystem::read_symlink("/proc/self/exe", error));
  if (error) return absl::ErrnoToStatus(error.value(), "finding this program");
  return launch::Launch({.command = std::move(arguments),
                         .ranks = 4,
                         .clusters = {3, 1},
                         .prefix_stdout = false,
                         .name = "train"});
}

int Fail(const absl::Status& status, int exit_code) {
  absl::FPrintF(stderr, "train: %s\n", status.message());
  return exit_code;
}

int Main(const std::vector<std::string>& arguments) {
  // Shows progress as it is made, though standard output is a pipe.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Settings settings;
  bool help = false;
  const absl::Status parsed = launch::ParseOnlyFlags(
      arguments, {{"text", 0, launch::ReadPath(settings.text_path)},
                  {"steps", 0, launch::ReadInt(settings.steps, 1, 100'000)},
                  {"help", 'h', &help}});
  if (!parsed.ok()) return Fail(parsed, launch::kUsageExitCode);
  if (help) {
    absl::PrintF("%s", kUsage);
    return 0;
  }
  const absl::StatusOr<int> exit_code = Run(settings, arguments);
  return exit_code.ok() ? *exit_code : Fail(exit_code.status(), 1);
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  return weft::examples::Main({argv + 1, argv + argc});
}
