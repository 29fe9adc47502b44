// A steady loop allocates nothing large, though its routing changes.

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "weft/base/testing.h"
#include "weft/moe/dispatcher.h"
#include "weft/testing/harness/allocations.h"
#include "weft/testing/harness/launch.h"

namespace weft::testing {
namespace {

constexpr int64_t kTokens = 1024;
constexpr int64_t kTopK = 4;

Tensor Zeros(DType dtype, int64_t width) {
  const Tensor tensor = *Tensor::Empty(dtype, {kTokens, width});
  std::memset(tensor.data(), 0, tensor.nbytes());
  return tensor;
}

TEST(Dispatcher, ASteadyLoopAllocatesNothingLarge) {
  RunJob({.launch = AsThreads, .clusters = "aabb"}, [](Job& job) {
    const Tensor tokens = Zeros(DType::kBFloat16, 512);
    const Tensor ids = Zeros(DType::kInt32, kTopK);
    const Tensor weights = Zeros(DType::kFloat32, kTopK);
    moe::Dispatcher dispatcher(job.world());
    std::mt19937 random(job.world().rank());
    for (int step = 0; step < 12; ++step) {
      std::ranges::generate(*ids.AsSpan<int32_t>(),
                            [&] { return random() % 16; });
      largest_allocation = 0;
      ASSERT_OK_AND_ASSIGN(const moe::Dispatched in,
                           dispatcher.Dispatch(tokens, ids, {.count = 16}));
      ASSERT_OK_AND_ASSIGN(const Tensor sums,
                           dispatcher.Combine(in.rows, weights, in.plan));
      ASSERT_OK_AND_ASSIGN(
          const moe::CombineGradients gradients,
          dispatcher.CombineBackward(sums, in.rows, weights, in.plan));
      ASSERT_OK(dispatcher.DispatchBackward(gradients.expert_outputs, in.plan));
      if (step == 0) {
        EXPECT_GT(largest_allocation, tokens.nbytes());
      } else if (step > 2) {
        EXPECT_LT(largest_allocation, tokens.nbytes() / 16)
            << "in step " << step;
      }
    }
  });
}

}  // namespace
}  // namespace weft::testing
