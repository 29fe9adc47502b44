// Trains a small language model, data-parallel, across two unequal clusters.
//
// Started alone, it launches four copies of itself. Under a launcher it is one
// rank of whatever job that makes. Trainee is the part to copy.

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/examples/memory.h"
#include "weft/examples/model.h"
#include "weft/examples/trainer.h"
#include "weft/weft.h"

namespace weft::examples {
namespace {

// How far, in bits a byte, the loss may lie from that of a single process. The
// two add up the same numbers in another order, and so round differently.
constexpr double kTolerance = 0.001;

double Seconds() {
  using Clock = std::chrono::steady_clock;
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

// One rank's part in the training.
class Trainee {
 public:
  Trainee(Job& job, const Lesson& lesson)
      : job_(job), lesson_(lesson), memory_(lesson.device) {}

  Model& model() { return model_; }
  ProcessGroup& group() { return survivors_ ? *survivors_ : job_.world(); }

  absl::Status Train() {
    // Every rank starts from rank 0's weights.
    if (group().rank() == 0) model_.Randomize();
    WEFT_RETURN_IF_ERROR(Share("weights", model_.weights(), 0));

    const double start = Seconds();
    while (step_ < lesson_.steps) {
      if (job_.world().rank() == lesson_.kill_rank &&
          step_ == lesson_.steps / 2) {
        std::raise(SIGKILL);
      }
      absl::Status status = Step();
      while (absl::IsUnavailable(status)) status = Recover(status);
      WEFT_RETURN_IF_ERROR(status);
    }
    if (group().rank() == 0) {
      absl::PrintF(
          "\nThat took %.2f s. Rank %d spent %.2f s of it communicating (or "
          "waiting for\nthe others) in %d all-reduces of %d KiB.\n\n",
          Seconds() - start, job_.world().rank(), communicating_, lesson_.steps,
          model_.gradient().size_bytes() / 1024);
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Share(std::string_view name, std::span<float> values, int root) {
    WEFT_ASSIGN_OR_RETURN(const Tensor tensor, memory_.Put(name, View(values)));
    WEFT_RETURN_IF_ERROR(group().Broadcast(tensor, root).Wait());
    return memory_.Get(tensor, View(values));
  }

  // Each takes its share of the batch. The sum is the whole batch's gradient,
  // with the same bits on every rank, so their weights never drift apart.
  absl::Status Step() {
    double loss =
        model_.Backward(lesson_.text, step_, group().rank(), group().size());
    WEFT_ASSIGN_OR_RETURN(const Tensor gradient,
                          memory_.Put("gradient", View(model_.gradient())));
    const double before = Seconds();
    WEFT_RETURN_IF_ERROR(Sum(group(), gradient));
    communicating_ += Seconds() - before;
    WEFT_RETURN_IF_ERROR(memory_.Get(gradient, View(model_.gradient())));

    if (IsReported(step_, lesson_.steps)) {
      WEFT_RETURN_IF_ERROR(Sum(group(), ViewOne(loss)));
      if (group().rank() == 0) {
        absl::PrintF("  step %4d   loss %.3f bits a byte\n", step_ + 1, loss);
      }
    }
    model_.Update(step_++, lesson_.steps);
    return absl::OkStatus();
  }

  // A call that a death interrupts may still succeed on some ranks, so the
  // survivors can be a step apart. All go on from the one that is furthest.
  absl::Status Recover(const absl::Status& death) {
    const double start = Seconds();
    auto shrunk = job_.Shrink(group());
    if (!shrunk.ok()) return absl::AbortedError(shrunk.status().message());
    survivors_ = *std::move(shrunk);

    std::vector<int> steps(group().size());
    WEFT_RETURN_IF_ERROR(group().AllGather(ViewOne(step_), View(steps)).Wait());
    const auto furthest = std::ranges::max_element(steps);
    const int root = static_cast<int>(furthest - steps.begin());
    Model copy = model_;  // Another death may tear it.
    WEFT_RETURN_IF_ERROR(Share("weights", copy.weights(), root));
    WEFT_RETURN_IF_ERROR(Share("velocity", copy.velocity(), root));
    model_ = std::move(copy);
    step_ = *furthest;

    if (group().rank() == 0) {
      absl::PrintF("\n  %s\n  %d ranks go on after %.0f ms, over %s\n\n",
                   death.message(), group().size(), 1e3 * (Seconds() - start),
                   group().backend_name());
    }
    return absl::OkStatus();
  }

  Job& job_;
  const Lesson& lesson_;
  Memory memory_;
  std::unique_ptr<ProcessGroup> survivors_;  // Once a rank has died.
  Model model_;
  int step_ = 0;
  double communicating_ = 0;
};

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

absl::Status TrainAndCheck(Job& job, const Lesson& lesson) {
  const std::string_view text = lesson.text;
  Trainee trainee(job, lesson);
  WEFT_RETURN_IF_ERROR(trainee.Train());
  Model& model = trainee.model();
  ProcessGroup& world = trainee.group();
  WEFT_ASSIGN_OR_RETURN(const int identical, CountIdentical(world, model));
  if (world.rank() != 0) return absl::OkStatus();

  Checks checks;
  checks.Add(
      identical == world.size(),
      absl::StrFormat("%d of %d ranks hold the same weights, bit for bit",
                      identical, world.size()));
  const double loss = model.Loss(text);
  checks.AddLearned(loss, text);
  checks.AddMatch(loss, TrainAlone(text, lesson.steps).Loss(text), kTolerance);
  return checks.status();
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  return weft::examples::Main(
      {"train", "a byte-level language model", weft::examples::TrainAndCheck,
       /*survives_deaths=*/true},
      {argv + 1, argv + argc});
}
