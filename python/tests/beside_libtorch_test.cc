// libtorch exports a Gloo of its own, whose classes have the names of Weft's
// and other layouts. A program that links both must keep the two apart.

#include <dlfcn.h>

#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/weft.h"

namespace weft {
namespace {

TEST(BesideLibtorchTest, TheLoaderFindsLibtorchsGloo) {
  // gloo::transport::tcp::Pair::close(), which Weft's Gloo has too.
  void* const symbol =
      dlsym(RTLD_DEFAULT, "_ZN4gloo9transport3tcp4Pair5closeEv");
  Dl_info place;
  ASSERT_NE(dladdr(symbol, &place), 0);
  EXPECT_THAT(place.dli_fname, testing::HasSubstr("libtorch_cpu.so"));
}

TEST(BesideLibtorchTest, TheGlooBackendWorks) {
  const auto job = Job::FromEnvironment();
  ASSERT_TRUE(job.ok()) << job.status();
  ProcessGroup& world = (*job)->world();
  ASSERT_EQ(world.backend_name(), "gloo");

  for (const size_t count : {size_t{1}, size_t{1} << 20}) {
    std::vector<int> values(count, 1 << world.rank());
    const Tensor tensor = Tensor::Borrow(absl::MakeSpan(values));
    const absl::Status status =
        world.AllReduce(tensor, tensor, ReduceOp::kSum).Wait();
    ASSERT_TRUE(status.ok()) << status;
    EXPECT_TRUE(values == std::vector<int>(count, (1 << world.size()) - 1));
  }
}

}  // namespace
}  // namespace weft
