// One collective with seeded data, checked against a model that shares no code
// with the library. Each rank works out every rank's input from the seed.

#ifndef WEFT_TESTING_CONFORMANCE_TRIAL_H_
#define WEFT_TESTING_CONFORMANCE_TRIAL_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "weft/process_group/call_header.h"
#include "weft/process_group/process_group.h"
#include "weft/testing/harness/layout.h"
#include "weft/testing/harness/values.h"

namespace weft::testing {

inline constexpr Collective kDataCollectives[] = {
    Collective::kBroadcast, Collective::kAllReduce,     Collective::kReduce,
    Collective::kAllGather, Collective::kGather,        Collective::kScatter,
    Collective::kAllToAll,  Collective::kReduceScatter,
};

// The forms that a collective has.
std::vector<Form> FormsOf(Collective collective);

// Whether the operator means anything on the type.
bool IsDefined(DType dtype, ReduceOp op);

struct Case {
  // Any valid case, with pieces of up to `max_count` elements.
  static Case Random(std::mt19937_64& random, int size, int64_t max_count);

  std::string ToString() const;

  Collective collective = Collective::kAllReduce;
  Form form = Form::kEven;
  DType dtype = DType::kFloat32;
  ReduceOp op = ReduceOp::kSum;
  int root = 0;
  // The elements of a piece. Uneven pieces, and those of a list, have up to
  // this.
  int64_t count = 0;
  bool async = false;
  // Decides the data and the uneven sizes; and, for each rank apart, the
  // alignment of its buffers and whether it works in place.
  uint64_t seed = 0;
  std::optional<absl::Duration> timeout = std::nullopt;
};

// The constructor makes the call.
class Trial {
 public:
  // `size` bytes that repeat `period`. Long pieces stay in this form, since a
  // sanitizer makes each pass over their bytes slow.
  struct Run {
    std::vector<std::byte> period;
    size_t size = 0;
  };

  Trial(ProcessGroup& group, const Layout& layout, const Case& what);

  // Waits, then compares all memory: outputs, inputs, and the bytes around
  // them.
  void Verify();

  // Only waits, for a call that may fail.
  absl::Status Wait() const { return work_.Wait(); }

 private:
  // An allocation, poisoned, and what it must hold afterwards.
  struct Memory {
    std::unique_ptr<Values<std::byte>> actual;
    std::vector<Run> expected;
  };

  std::string description_;
  // On an accelerator, some calls get a stream other than the default one, and
  // some have their results read there before the host has waited.
  std::unique_ptr<Stream> own_stream_;
  Stream* stream_ = &rank_device->default_stream();
  bool reads_first_ = false;
  std::vector<Memory> memory_;
  Work work_;

  friend class TrialBuilder;
};

}  // namespace weft::testing

#endif  // WEFT_TESTING_CONFORMANCE_TRIAL_H_
