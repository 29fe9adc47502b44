#include "weft/testing/conformance/speed.h"

#include <array>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "weft/base/testing.h"
#include "weft/testing/harness/launch.h"

namespace weft::testing {
namespace {

constexpr std::array kCases = {"all_reduce",     "broadcast",  "all_gather",
                               "reduce_scatter", "all_to_all", "send_recv"};

// What rank 0 tells the others: a case, the bytes of its larger tensor, and the
// number of calls. No calls means the end.
using Order = std::array<int64_t, 3>;

class Exercise {
 public:
  Exercise(ProcessGroup& world, const Order& order)
      : world_(world),
        index_(order[0]),
        source_(order[1] / sizeof(float) / world.size() * world.size()),
        target_(source_.size()),
        in_(Tensor::Borrow(absl::MakeSpan(source_))),
        out_(Tensor::Borrow(absl::MakeSpan(target_))),
        in_piece_(*in_.Slice(0, in_.numel() / world.size())),
        out_piece_(*out_.Slice(0, in_piece_.numel())) {}

  Work Call() {
    const int size = world_.size();
    switch (index_) {
      case 0:
        return world_.AllReduce(in_, out_, ReduceOp::kSum);
      case 1:
        return world_.Broadcast(out_, root_ = (root_ + 1) % size);
      case 2:
        return world_.AllGather(in_piece_, out_);
      case 3:
        return world_.ReduceScatter(in_, out_piece_, ReduceOp::kSum);
      case 4:
        return world_.AllToAll(in_, out_);
      default:
        return world_.SendRecv({{in_, (world_.rank() + 1) % size}},
                               {{out_, (world_.rank() + size - 1) % size}});
    }
  }

 private:
  ProcessGroup& world_;
  const int64_t index_;
  std::vector<float> source_;
  std::vector<float> target_;
  const Tensor in_;
  const Tensor out_;
  const Tensor in_piece_;
  const Tensor out_piece_;
  int root_ = 0;
};

absl::Status Share(ProcessGroup& world, Order& order) {
  return world.Broadcast(Tensor::Borrow(absl::MakeSpan(order)), 0).Wait();
}

void Lead(benchmark::State& state, ProcessGroup* world, int64_t index) {
  Order order = {index, state.range(0), state.max_iterations};
  absl::Status status = Share(*world, order);
  Exercise exercise(*world, order);
  status.Update(world->Barrier().Wait());
  for ([[maybe_unused]] auto _ : state) status.Update(exercise.Call().Wait());
  state.SetBytesProcessed(state.iterations() * state.range(0));
  if (!status.ok()) state.SkipWithError(status.ToString());
}

void Follow(ProcessGroup& world) {
  while (true) {
    Order order = {};
    ASSERT_OK(Share(world, order));
    if (order[2] == 0) return;
    Exercise exercise(world, order);
    absl::Status status = world.Barrier().Wait();
    for (int64_t i = 0; i < order[2]; ++i)
      status.Update(exercise.Call().Wait());
    ASSERT_OK(status);
  }
}

}  // namespace

int MeasureSpeed(int argc, char** argv, const Layout& layout) {
  benchmark::Initialize(&argc, argv);
  RunJob(layout, [&](Job& job) {
    ProcessGroup& world = job.world();
    if (world.rank() != 0) return Follow(world);
    for (int64_t index = 0; index < std::ssize(kCases); ++index) {
      benchmark::RegisterBenchmark(
          absl::StrCat(layout.name, "/", kCases[index]), Lead, &world, index)
          ->Arg(16)
          ->Arg(64 << 10)
          ->Arg(16 << 20)
          ->UseRealTime()
          ->Unit(benchmark::kMicrosecond);
    }
    benchmark::RunSpecifiedBenchmarks();
    Order end = {};
    EXPECT_OK(Share(world, end));
  });
  return ::testing::Test::HasFailure() ? 1 : 0;
}

}  // namespace weft::testing
