// What the training examples share: their command line, starting their ranks,
// handing out the text, and checking the outcome.

#ifndef WEFT_EXAMPLES_TRAINER_H_
#define WEFT_EXAMPLES_TRAINER_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "weft/weft.h"

namespace weft::examples {

struct Lesson {
  std::string_view text;
  int steps = 0;
  int kill_rank = -1;  // The rank that is to die half way, if any.
  Device& device;      // Where this rank keeps what it communicates.
};

struct Trainer {
  const char* name;
  const char* model;  // What it trains, for --help.
  // Runs on every rank.
  absl::Status (*train)(Job& job, const Lesson& lesson);
  bool survives_deaths = false;
};

// Started alone, launches four copies of the program as two unequal clusters,
// of which the second never takes a GPU. Under a launcher, is one rank of that
// job. Returns the exit code.
int Main(const Trainer& trainer, const std::vector<std::string>& arguments);

template <typename Container>
Tensor View(Container&& values) {
  return Tensor::Borrow(absl::MakeSpan(values.data(), values.size()));
}

template <typename T>
Tensor ViewOne(T& value) {
  return Tensor::Borrow(absl::MakeSpan(&value, 1));
}

inline absl::Status Sum(ProcessGroup& world, const Tensor& tensor) {
  return world.AllReduce(tensor, tensor, ReduceOp::kSum).Wait();
}

// The first step, and the last of each tenth.
inline bool IsReported(int step, int steps) {
  return step == 0 || (step + 1) * 10 / steps > step * 10 / steps;
}

// Prints each claim, and whether it holds.
class Checks {
 public:
  void Add(bool holds, std::string_view claim);
  void AddLearned(double loss, std::string_view text);
  void AddMatch(double loss, double alone, double tolerance);

  absl::Status status() const;

 private:
  bool passed_ = true;
  bool learned_ = true;
};

}  // namespace weft::examples

#endif  // WEFT_EXAMPLES_TRAINER_H_
