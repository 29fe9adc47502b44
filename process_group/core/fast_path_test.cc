#include "weft/process_group/core/fast_path.h"

#include <array>
#include <random>
#include <vector>

#include "weft/base/testing.h"
#include "weft/process_group/core/pieces.h"

namespace weft {
namespace {

// Makes calls that are right about as often as they are subtly wrong.
class FastPathTest : public ::testing::Test {
 protected:
  int Below(int limit) { return static_cast<int>(random_() % limit); }
  bool Rarely() { return Below(20) == 0; }

  Request Draw(Form form, int tensors) {
    size_ = 1 + Below(3);
    rank_ = Below(size_);
    Request request = {.collective = static_cast<Collective>(1 + Below(8)),
                       .form = form,
                       .op = static_cast<ReduceOp>(Below(Rarely() ? 9 : 5)),
                       .root = Rarely() ? Below(5) - 1 : Below(size_)};
    const Uses uses = UsesOf(request.collective, /*is_root=*/true);
    in_.clear();
    out_.clear();
    for (int i = 0; i < tensors; ++i) {
      const DType dtype = kAllDTypes[Below(kAllDTypes.size())];
      const int count = Rarely() ? Below(2) - 1 : 1 + Below(2);
      std::byte* const base = &memory_[200 + 4 * Below(50 * tensors)];
      const auto draw = [&](Use use) {
        const int64_t numel = count * PiecesOf(use, size_) + Rarely();
        // Often a whole number of pieces from the other side, as in place.
        std::byte* const data =
            base + (Below(2) == 0 ? Below(60) : Below(3) * count) *
                       static_cast<int>(SizeOf(dtype));
        if (Rarely() && numel >= 0) {
          return Tensor::Wrap(data, dtype, {numel}, {.read_only = true})
              .value();
        }
        return Tensor::Borrow(Rarely() ? nullptr : data,
                              Rarely() ? DType::kInt32 : dtype, numel);
      };
      in_.push_back(draw(uses.in));
      out_.push_back(draw(uses.out));
    }
    request.in = in_;
    request.out = out_;
    return request;
  }

  std::mt19937 random_{11};
  std::array<std::byte, 2000> memory_ = {};
  int rank_ = 0;
  int size_ = 1;
  std::vector<Tensor> in_;
  std::vector<Tensor> out_;
};

TEST_F(FastPathTest, AFastCallIsValidAndDescribedAsAnyOther) {
  int valid = 0;
  int fast = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const Request request = Draw(Form::kEven, 1);
    const absl::Status status = Validate(request, rank_, size_);
    valid += status.ok();
    EvenCall call;
    if (!TakesFastPath(request, rank_, size_, call)) continue;
    ++fast;
    ASSERT_OK(status) << "trial " << trial;
    const Uses uses = UsesOf(request.collective, rank_ == request.root);
    ASSERT_TRUE(call.descriptor == Pieces(rank_, size_).Describe(request, 0));
    const Bytes in = BytesIn(request.in, 0, uses.in);
    const Bytes out = BytesIn(request.out, 0, uses.out);
    ASSERT_TRUE(call.in.data() == in.data() && call.in.size() == in.size());
    ASSERT_TRUE(call.out.data() == out.data() && call.out.size() == out.size());
  }
  EXPECT_GT(fast, valid * 3 / 4);
  EXPECT_GT(valid, 5'000);
  EXPECT_LT(valid, 15'000);
}

TEST_F(FastPathTest, AFastListIsValid) {
  int fast = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const Request request = Draw(Form::kList, 2 + Below(3));
    if (!IsFastList(request, rank_, size_)) continue;
    ++fast;
    ASSERT_OK(Validate(request, rank_, size_)) << "trial " << trial;
  }
  EXPECT_GT(fast, 1'000);
}

}  // namespace
}  // namespace weft
