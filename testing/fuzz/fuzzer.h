// A seeded fuzzer for tests. It mutates examples, and then those of its own
// inputs that the parser took, so that it gets past the first check.
//
//   Fuzz(10000, {"30s", "5m"}, [](const std::string& input, Random&) {
//     const auto timeout = ParseTimeout(input);
//     if (timeout.ok()) EXPECT_GT(*timeout, absl::ZeroDuration());
//     return timeout.ok();
//   });

#ifndef WEFT_TESTING_FUZZ_FUZZER_H_
#define WEFT_TESTING_FUZZ_FUZZER_H_

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace weft::testing {

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  size_t Below(size_t limit) { return engine_() % limit; }

  template <typename Items>
  const auto& Pick(const Items& items) {
    return items[Below(std::size(items))];
  }

 private:
  std::mt19937_64 engine_;
};

// Calls `check` on each example and then on `rounds` mutations. It asserts what
// must hold, and returns whether the input was accepted. The first failure ends
// the run and shows its input. So does a run that never sees both answers.
//
// WEFT_FUZZ_SEED picks other inputs, and WEFT_FUZZ_SECONDS replaces `rounds`.
void Fuzz(int rounds, std::vector<std::string> examples,
          absl::FunctionRef<bool(const std::string& input, Random&)> check);

}  // namespace weft::testing

#endif  // WEFT_TESTING_FUZZ_FUZZER_H_
