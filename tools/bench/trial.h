// One rank's buffers for a case, the call on them, and the check of its result.
//
//   WEFT_RETURN_IF_ERROR(trial.Prepare(seed));
//   WEFT_RETURN_IF_ERROR(trial.Call(group).Wait());
//   WEFT_ASSIGN_OR_RETURN(int64_t wrong, trial.CountWrong());

#ifndef WEFT_TOOLS_BENCH_TRIAL_H_
#define WEFT_TOOLS_BENCH_TRIAL_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "weft/tools/bench/layout.h"
#include "weft/tools/bench/pattern.h"
#include "weft/weft.h"

namespace weft::bench {

class Trial {
 public:
  static absl::StatusOr<Trial> Create(const Case& c, int rank, bool in_place,
                                      Device& device = Device::Host());

  // On the caller's memory, for a case of one input and one output. Each
  // pointer has room for the case's bytes. They are equal for a call in place.
  static Trial Borrow(const Case& c, int rank, std::byte* in, std::byte* out);

  // The most memory that one takes, as a multiple of the case's size.
  static int Footprint(const Collective& collective);

  // Writes the inputs, and gives each byte of the outputs that is no input a
  // value other than the right one. All ranks pass the same seed.
  absl::Status Prepare(uint64_t seed);

  Work Call(ProcessGroup& group) const;

  // How many elements differ from the result of one call after Prepare.
  absl::StatusOr<int64_t> CountWrong() const;

  const std::vector<Tensor>& inputs() const { return in_; }
  const std::vector<Tensor>& outputs() const { return out_; }

 private:
  Trial(const Case& c, int rank) : case_(c), rank_(rank), layout_(c, rank) {}

  Pattern PatternOf(int tensor) const;

  Work CallPlain(ProcessGroup& group) const;
  Work CallUneven(ProcessGroup& group) const;
  Work CallList(ProcessGroup& group) const;

  Case case_;
  int rank_;
  Layout layout_;
  std::vector<Tensor> in_;
  std::vector<Tensor> out_;
  uint64_t seed_ = 0;
};

}  // namespace weft::bench

#endif  // WEFT_TOOLS_BENCH_TRIAL_H_
