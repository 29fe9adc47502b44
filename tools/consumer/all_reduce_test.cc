// A consumer's test, for four ranks in clusters of one and three. It is C++17.

#include <iostream>
#include <vector>

#include "gtest/gtest.h"
#include "weft/weft.h"

namespace {

TEST(AllReduceTest, SumsAcrossClusters) {
  const auto job = weft::Job::FromEnvironment();
  ASSERT_TRUE(job.ok()) << job.status();
  weft::ProcessGroup& world = (*job)->world();
  ASSERT_EQ(world.size(), 4);
  EXPECT_NE(world.members()[0].cluster, world.members()[1].cluster);
  EXPECT_EQ(world.members()[1].cluster, world.members()[3].cluster);

  const auto bit = static_cast<float>(1 << world.rank());
  std::vector<float> values = {bit, -16 * bit, 0.5};
  const weft::Tensor tensor = weft::Tensor::Borrow(absl::MakeSpan(values));
  weft::CallOptions options;
  options.async = true;
  const absl::Status status =
      world.AllReduce(tensor, tensor, weft::ReduceOp::kSum, options).Wait();
  ASSERT_TRUE(status.ok()) << status;
  EXPECT_EQ(values, (std::vector<float>{15, -240, 2}));

  // The script that runs this knows which Abseil it should be.
  std::cout << "Abseil " << ABSL_LTS_RELEASE_VERSION << '\n';
}

TEST(AllReduceTest, EachTestMayHaveAJobOfItsOwn) {
  const auto job = weft::Job::FromEnvironment();
  ASSERT_TRUE(job.ok()) << job.status();
  const absl::Status status = (*job)->world().Barrier().Wait();
  EXPECT_TRUE(status.ok()) << status;
}

}  // namespace
