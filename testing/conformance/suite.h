// The conformance suite: the promises that every backend keeps. A backend's
// test links the suite and lists the layouts to hold to them:
//
//   WEFT_CONFORMANCE_SUITE(Results, Layout{...}, Layout{...});

#ifndef WEFT_TESTING_CONFORMANCE_SUITE_H_
#define WEFT_TESTING_CONFORMANCE_SUITE_H_

#include <vector>

#include "absl/types/span.h"
#include "weft/base/testing.h"
#include "weft/tensor/tensor.h"
#include "weft/testing/harness/launch.h"
#include "weft/testing/harness/layout.h"
#include "weft/testing/harness/values.h"

namespace weft::testing {

class Conformance : public ::testing::TestWithParam<Layout> {
 protected:
  void SetUp() override {
    if (!GetParam().skip.empty()) GTEST_SKIP() << GetParam().skip;
  }

  void Run(const std::function<void(Job&)>& body) { RunJob(GetParam(), body); }
};

// Collectives, sends and groups give the right results. For any layout.
class Results : public Conformance {};

// Mistakes and absences are reported. For three or more ranks.
class Errors : public Conformance {};

// So are killed and stopped ranks. For three or more, launched AsProcesses.
class Deaths : public Conformance {};

// Streams see only results or poison. For three or more ranks on NCCL, launched
// AsProcesses.
class Launches : public Conformance {};

// Counts above 2^31, in 2 GiB for each rank. For two or more ranks.
class Large : public Conformance {};

// Waits, outside any group, until every rank has reached the point `name`, or
// that many `ranks` have.
inline void Meet(Job& job, const std::string& name, int64_t ranks = 0) {
  if (job.store().Add(name, 1).value() ==
      (ranks > 0 ? ranks : job.world().size())) {
    ASSERT_OK(job.store().Set(name + " reached", ""));
  }
  ASSERT_OK(job.store().Get(name + " reached", absl::Hours(1)));
}

}  // namespace weft::testing

#define WEFT_CONFORMANCE_SUITE(suite, ...)                          \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(__VA_ARGS__), \
                           ::testing::PrintToStringParamName())

#endif  // WEFT_TESTING_CONFORMANCE_SUITE_H_
