// Compiles and runs the first example of docs/moe.md.

#include <cstdint>
#include <vector>

#include "weft/base/testing.h"
#include "weft/moe/manual_example.inc"
#include "weft/testing/harness/launch.h"

namespace weft::testing {
namespace {

TEST(ManualTest, TheExampleScalesEachTokenByItsExperts) {
  RunJob({.launch = AsThreads, .clusters = "ab"}, [](Job& job) {
    std::vector<float> tokens = {1, 2, 10, 20, 100, 200};
    std::vector<int32_t> ids = {0, 7, 5, -1, 2, 2};
    std::vector<float> weights = {0.5, 0.25, 1, 9, 1, 2};
    moe::Dispatcher dispatcher(job.world());
    ASSERT_OK_AND_ASSIGN(
        const Tensor sums,
        Layer(job.world(), dispatcher,
              *Tensor::Wrap(tokens.data(), DType::kFloat32, {3, 2}),
              *Tensor::Wrap(ids.data(), DType::kInt32, {3, 2}),
              *Tensor::Wrap(weights.data(), DType::kFloat32, {3, 2})));
    EXPECT_THAT(*sums.AsSpan<float>(),
                ::testing::ElementsAre(2.5, 5, 60, 120, 900, 1800));
  });
}

}  // namespace
}  // namespace weft::testing
