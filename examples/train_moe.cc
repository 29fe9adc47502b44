// Trains a small mixture-of-experts language model across two unequal clusters.
// Each rank has a share of the batch and a share of the experts.
//
// Started alone, it launches four copies of itself. Under a launcher it is one
// rank of whatever job that makes. ParallelStep() is the part to copy.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "weft/examples/experts.h"
#include "weft/examples/memory.h"
#include "weft/examples/model.h"
#include "weft/examples/trainer.h"
#include "weft/moe/moe.h"
#include "weft/weft.h"

namespace weft::examples {
namespace {

// The ranks and a single process add up the same numbers in another order. That
// rounds differently, and in time tips a token that is torn between experts.
constexpr double kGradientTolerance = 1e-5;  // Of the largest in its layer.
constexpr double kLossTolerance = 0.01;      // In bits a byte.

// Model, with the experts' weighted outputs added to its hidden layer.
struct Network {
  Network(int share, int shares) {
    model.Randomize();
    for (int id = share * kExperts / shares;
         id < (share + 1) * kExperts / shares; ++id) {
      experts.emplace_back(id);
    }
  }

  void Update(int step, int steps) {
    model.Update(step, steps);
    gate.Update(step, steps);
    for (Expert& expert : experts) expert.Update(step, steps);
  }

  // The model's, the gate's, and those of the experts here.
  std::vector<Rows> Gradients() {
    std::vector<Rows> all(3);
    const auto append = [](std::span<float> from, Rows& to) {
      to.insert(to.end(), from.begin(), from.end());
    };
    append(model.gradient(), all[0]);
    append(gate.gradient(), all[1]);
    for (Expert& expert : experts) append(expert.gradient(), all[2]);
    return all;
  }

  Model model;
  Gate gate;
  std::vector<Expert> experts;
};

template <typename T>
Tensor Matrix(std::vector<T>& values, int64_t width) {
  return *Tensor::Wrap(values.data(), DTypeOf<T>(),
                       {std::ssize(values) / width, width});
}

absl::StatusOr<Rows> Read(Memory& memory, const Tensor& tensor) {
  Rows values(tensor.numel());
  WEFT_RETURN_IF_ERROR(memory.Get(tensor, View(values)));
  return values;
}

void AddTo(Rows& sums, const Rows& terms) {
  for (size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
}

// Calls `visit` with each dispatched row's expert and first element.
template <typename Visit>
void ForEachRow(const moe::Plan& plan, std::vector<Expert>& experts,
                Visit visit) {
  for (size_t e = 0; e < experts.size(); ++e) {
    for (int64_t row = 0; row < plan.counts()[e]; ++row) {
      visit(experts[e], (plan.offsets()[e] + row) * kHidden);
    }
  }
}

// Finds the gradients of the whole batch, and returns its loss.
absl::StatusOr<double> ParallelStep(ProcessGroup& world,
                                    moe::Dispatcher& dispatcher, Memory& memory,
                                    Network& net, const Model::Batch& share) {
  Rows embedded = net.model.Embed(share);
  Gate::Choice choice = net.gate.Choose(embedded);
  WEFT_ASSIGN_OR_RETURN(const Tensor tokens,
                        memory.Put("tokens", Matrix(embedded, kHidden)));
  WEFT_ASSIGN_OR_RETURN(const Tensor ids,
                        memory.Put("ids", Matrix(choice.ids, kTopK)));
  WEFT_ASSIGN_OR_RETURN(const Tensor weights,
                        memory.Put("weights", Matrix(choice.weights, kTopK)));

  // Forward: to the experts, through them, and back.
  WEFT_ASSIGN_OR_RETURN(const moe::Dispatched in,
                        dispatcher.Dispatch(tokens, ids, {.count = kExperts}));
  WEFT_ASSIGN_OR_RETURN(const Rows rows, Read(memory, in.rows));
  Rows answers(rows.size());
  ForEachRow(in.plan, net.experts, [&](const Expert& expert, size_t at) {
    expert.Forward(&rows[at], &answers[at]);
  });
  WEFT_ASSIGN_OR_RETURN(const Tensor outputs,
                        memory.Put("outputs", Matrix(answers, kHidden)));
  WEFT_ASSIGN_OR_RETURN(const Tensor mixed,
                        dispatcher.Combine(outputs, weights, in.plan));
  WEFT_ASSIGN_OR_RETURN(Rows hidden, Read(memory, mixed));
  AddTo(hidden, embedded);
  Rows blame;
  double loss = net.model.Predict(share, hidden, blame);

  // Backward: the same way with the same plan.
  WEFT_ASSIGN_OR_RETURN(const Tensor of_mixed,
                        memory.Put("of mixed", Matrix(blame, kHidden)));
  WEFT_ASSIGN_OR_RETURN(
      const moe::CombineGradients of_combine,
      dispatcher.CombineBackward(of_mixed, outputs, weights, in.plan));
  WEFT_ASSIGN_OR_RETURN(const Rows out_blame,
                        Read(memory, of_combine.expert_outputs));
  WEFT_ASSIGN_OR_RETURN(const Rows weight_blame,
                        Read(memory, of_combine.weights));
  Rows in_blame(rows.size());
  ForEachRow(in.plan, net.experts, [&](Expert& expert, size_t at) {
    expert.Backward(&rows[at], &answers[at], &out_blame[at], &in_blame[at]);
  });
  WEFT_ASSIGN_OR_RETURN(const Tensor of_rows,
                        memory.Put("of rows", Matrix(in_blame, kHidden)));
  WEFT_ASSIGN_OR_RETURN(const Tensor of_tokens,
                        dispatcher.DispatchBackward(of_rows, in.plan));
  WEFT_ASSIGN_OR_RETURN(const Rows token_blame, Read(memory, of_tokens));
  WEFT_RETURN_IF_ERROR(dispatcher.Wait());
  AddTo(blame, token_blame);
  net.gate.Backward(embedded, choice, weight_blame, blame);
  net.model.BlameEmbeddings(share, embedded, blame);

  // Each expert has met all of its tokens already. The rest is data-parallel.
  const std::pair<const char*, Tensor> own[] = {
      {"of model", View(net.model.gradient())},
      {"of gate", View(net.gate.gradient())},
      {"loss", ViewOne(loss)}};
  std::vector<Tensor> shared;
  for (const auto& [name, values] : own) {
    WEFT_ASSIGN_OR_RETURN(shared.emplace_back(), memory.Put(name, values));
  }
  WEFT_RETURN_IF_ERROR(
      world.AllReduceList(shared, shared, ReduceOp::kSum).Wait());
  for (size_t i = 0; i < shared.size(); ++i) {
    WEFT_RETURN_IF_ERROR(memory.Get(shared[i], own[i].second));
  }
  return loss;
}

// The same step with every expert at hand, and without Weft.
double LoneStep(Network& net, const Model::Batch& batch) {
  const Rows tokens = net.model.Embed(batch);
  const Gate::Choice choice = net.gate.Choose(tokens);
  const size_t slots = choice.ids.size();
  Rows hidden = tokens;
  Rows outputs(slots * kHidden);
  for (size_t slot = 0; slot < slots; ++slot) {
    const size_t token = slot / kTopK * kHidden;
    float* const output = &outputs[slot * kHidden];
    net.experts[choice.ids[slot]].Forward(&tokens[token], output);
    AddScaled(choice.weights[slot], output, &hidden[token]);
  }
  Rows blame;
  const double loss = net.model.Predict(batch, hidden, blame);

  Rows token_blame = blame;
  std::vector<float> weight_blame(slots);
  for (size_t slot = 0; slot < slots; ++slot) {
    const size_t token = slot / kTopK * kHidden;
    const float* const output = &outputs[slot * kHidden];
    weight_blame[slot] = Dot(&blame[token], output);
    Rows out_blame(kHidden);
    AddScaled(choice.weights[slot], &blame[token], out_blame.data());
    net.experts[choice.ids[slot]].Backward(
        &tokens[token], output, out_blame.data(), &token_blame[token]);
  }
  net.gate.Backward(tokens, choice, weight_blame, token_blame);
  net.model.BlameEmbeddings(batch, tokens, token_blame);
  return loss;
}

struct Outcome {
  std::vector<Rows> first_gradients;
  double loss = 0;  // The mean over the last tenth of the steps.
};

template <typename Step>
absl::StatusOr<Outcome> Train(Network& net, int steps, bool prints, Step run) {
  Outcome outcome;
  const int last = (steps + 9) / 10;
  for (int step = 0; step < steps; ++step) {
    WEFT_ASSIGN_OR_RETURN(const double loss, run(step));
    if (step == 0) outcome.first_gradients = net.Gradients();
    if (step >= steps - last) outcome.loss += loss / last;
    net.Update(step, steps);
    if (prints && IsReported(step, steps)) {
      absl::PrintF("  step %4d   loss %.3f bits a byte\n", step + 1, loss);
    }
  }
  return outcome;
}

// The greatest difference, as a share of the largest gradient in its layer.
double Distance(const std::vector<Rows>& got, const std::vector<Rows>& wanted) {
  double worst = 0;
  for (size_t layer = 0; layer < wanted.size(); ++layer) {
    float largest = 0;
    for (const float value : wanted[layer]) {
      largest = std::max(largest, std::abs(value));
    }
    for (size_t i = 0; i < wanted[layer].size(); ++i) {
      const double off = std::abs(got[layer][i] - wanted[layer][i]) / largest;
      if (std::isnan(off) || off > worst) worst = off;
    }
  }
  return worst;
}

absl::Status TrainAndCheck(Job& job, const Lesson& lesson) {
  ProcessGroup& world = job.world();
  const std::string_view text = lesson.text;
  const int steps = lesson.steps;
  Network net(world.rank(), world.size());
  Memory memory(lesson.device);
  moe::Dispatcher dispatcher(world);
  WEFT_ASSIGN_OR_RETURN(
      Outcome parallel, Train(net, steps, world.rank() == 0, [&](int step) {
        return ParallelStep(
            world, dispatcher, memory, net,
            Model::Draw(text, step, world.rank(), world.size()));
      }));
  Rows& of_experts = parallel.first_gradients.back();
  Rows of_all(of_experts.size() * world.size());
  WEFT_RETURN_IF_ERROR(world.Gather(View(of_experts), View(of_all), 0).Wait());
  if (world.rank() != 0) return absl::OkStatus();
  of_experts = of_all;

  Network whole(0, 1);
  WEFT_ASSIGN_OR_RETURN(const Outcome alone,
                        Train(whole, steps, /*prints=*/false, [&](int step) {
                          return absl::StatusOr<double>(
                              LoneStep(whole, Model::Draw(text, step, 0, 1)));
                        }));
  absl::PrintF(
      "\nEach token went to %d of %d experts, of which a rank has %d.\n\n",
      kTopK, kExperts, net.experts.size());
  Checks checks;
  const double distance =
      Distance(parallel.first_gradients, alone.first_gradients);
  checks.Add(distance <= kGradientTolerance,
             absl::StrFormat("the first gradients are %.1e from those of one "
                             "process, within %g",
                             distance, kGradientTolerance));
  checks.AddLearned(parallel.loss, text);
  checks.AddMatch(parallel.loss, alone.loss, kLossTolerance);
  return checks.status();
}

}  // namespace
}  // namespace weft::examples

int main(int argc, char** argv) {
  return weft::examples::Main({"train_moe", "a mixture-of-experts model",
                               weft::examples::TrainAndCheck},
                              {argv + 1, argv + argc});
}
