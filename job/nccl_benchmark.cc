// A group's all-reduce on GPUs, in alternating batches with what it is made of.
//
// OnNccl has a rank for each GPU, beside raw calls of NCCL's on the same
// communicator. "added_us" is the host time that an async call adds to one of
// those, and "of_raw" the ratio of their speeds until the GPUs have finished. A
// rank alone confirms nothing, so it takes two GPUs to see what that costs.
//
// Staged has two ranks on one GPU, beside pinned copies both ways at once.

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "benchmark/benchmark.h"
#include "weft/base/status_macros.h"
#include "weft/job/linked/linked.h"
#include "weft/process_group/ccl/communicator.h"
#include "weft/tensor/cuda/testing.h"
#include "weft/testing/harness/launch.h"

namespace weft {
namespace {

using Action = absl::FunctionRef<absl::Status()>;

constexpr absl::Duration kLong = absl::Minutes(1);
constexpr int kRounds = 5;

// Microseconds for each call: until it returns, and until all have finished.
struct Times {
  double host = 0;
  double total = 0;
};

// Adds a round's share to `times`. A batch is short enough that no queue of the
// driver's fills up.
absl::Status Time(ProcessGroup& world, size_t bytes, Action call, Action finish,
                  Times& times) {
  const int calls = bytes < (8 << 20) ? 64 : 4;
  WEFT_RETURN_IF_ERROR(world.Barrier().Wait());
  const auto start = std::chrono::steady_clock::now();
  const auto each = [&] {
    const std::chrono::duration<double, std::micro> elapsed =
        std::chrono::steady_clock::now() - start;
    return elapsed.count() / calls / kRounds;
  };
  for (int i = 0; i < calls; ++i) WEFT_RETURN_IF_ERROR(call());
  times.host += each();
  WEFT_RETURN_IF_ERROR(finish());
  times.total += each();
  return absl::OkStatus();
}

// What one rank has, and measures.
struct Rank {
  absl::Status Prepare(size_t bytes) {
    const int64_t count = static_cast<int64_t>(bytes / sizeof(float));
    WEFT_ASSIGN_OR_RETURN(stream, job.device().NewStream());
    WEFT_ASSIGN_OR_RETURN(
        in, Tensor::Empty(DType::kFloat32, {count}, job.device()));
    WEFT_ASSIGN_OR_RETURN(
        out, Tensor::Empty(DType::kFloat32, {count}, job.device()));
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(i % 251);
    return job.device().Copy(values.data(), in.data(), bytes);
  }

  // The first round only warms up.
  absl::Status Compare(Action call, Action finish, bool run_on_stream) {
    ProcessGroup& world = job.world();
    Work last;
    const auto reduce = [&] {
      last = world.AllReduce(in, out, ReduceOp::kSum,
                             {.async = true,
                              .stream = stream.get(),
                              .run_on_stream = run_on_stream});
      return absl::OkStatus();
    };
    for (int round = 0; round <= kRounds; ++round) {
      WEFT_RETURN_IF_ERROR(
          Time(world, in.nbytes(), reduce, [&] { return last.Wait(); }, weft));
      WEFT_RETURN_IF_ERROR(Time(world, in.nbytes(), call, finish, baseline));
      if (round == 0) weft = baseline = {};
    }
    return world.Barrier().Wait();
  }

  Job& job;
  std::unique_ptr<Stream> stream;
  Tensor in;
  Tensor out;
  Times weft;
  Times baseline;
};

// Runs the ranks as threads. `report` gets rank 0.
void Run(benchmark::State& state, int ranks, BackendKind backend,
         absl::FunctionRef<absl::Status(Rank&)> measure,
         absl::FunctionRef<void(const Rank&)> report) {
  const testing::Layout layout = {
      .clusters = std::string(ranks, 'a'),
      .backends = {backend},
      .vendor = [](int /*rank*/) { return LinkedCudaVendor(); }};
  while (state.KeepRunning()) {
    testing::AsThreads(layout, [&](JobOptions options) {
      if (backend != BackendKind::kNccl) options.device.index = 0;
      const absl::Status status = [&]() -> absl::Status {
        WEFT_ASSIGN_OR_RETURN(const auto job, Job::Create(options));
        Rank rank = {*job};
        WEFT_RETURN_IF_ERROR(rank.Prepare(state.range(0)));
        WEFT_RETURN_IF_ERROR(
            job->device().RunAsCurrent([&] { return measure(rank); }));
        if (options.rank > 0) return absl::OkStatus();
        state.SetIterationTime(1e-6 * rank.weft.total);
        state.counters["ranks"] = ranks;
        report(rank);
        return absl::OkStatus();
      }();
      if (options.rank == 0 && !status.ok())
        state.SkipWithError(status.ToString());
    });
  }
}

void OnNccl(benchmark::State& state) {
  if (testing::GpuOrSkip(state) == nullptr) return;
  const auto measure = [&](Rank& rank) {
    const auto comm = rank.job.world().communicator();
    const ccl::Library::Queue queue = {comm->native_handle(),
                                       rank.stream->native_handle()};
    return rank.Compare(
        [&] {
          return comm->library().AllReduce(queue, rank.in.data(),
                                           rank.out.data(), rank.in.numel(),
                                           DType::kFloat32, ReduceOp::kSum);
        },
        [&] { return rank.stream->Synchronize(kLong); }, state.range(1) != 0);
  };
  Run(state, *cuda::CountDevices(), BackendKind::kNccl, measure,
      [&](const Rank& rank) {
        state.counters["raw_us"] = rank.baseline.total;
        state.counters["of_raw"] = rank.baseline.total / rank.weft.total;
        state.counters["added_us"] = rank.weft.host - rank.baseline.host;
      });
}
BENCHMARK(OnNccl)
    ->ArgNames({"bytes", "run_on_stream"})
    ->ArgsProduct({{4 << 10, 1 << 20, 64 << 20}, {0, 1}})
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

void Staged(benchmark::State& state) {
  if (testing::GpuOrSkip(state) == nullptr) return;
  const auto measure = [](Rank& rank) -> absl::Status {
    const size_t bytes = rank.in.nbytes();
    Device& gpu = rank.job.device();
    WEFT_ASSIGN_OR_RETURN(const auto back, gpu.NewStream());
    WEFT_ASSIGN_OR_RETURN(const auto pinned, gpu.AllocatePinned(2 * bytes));
    auto* const host = static_cast<std::byte*>(pinned.get());
    return rank.Compare(
        [&] {
          WEFT_RETURN_IF_ERROR(rank.stream->Copy(rank.in.data(), host, bytes));
          return back->Copy(host + bytes, rank.out.data(), bytes);
        },
        [&] {
          WEFT_RETURN_IF_ERROR(rank.stream->Synchronize(kLong));
          return back->Synchronize(kLong);
        },
        /*run_on_stream=*/false);
  };
  Run(state, 2, BackendKind::kShm, measure, [&](const Rank& rank) {
    state.counters["pinned_us"] = rank.baseline.total;
    state.counters["of_pinned"] = rank.baseline.total / rank.weft.total;
  });
}
BENCHMARK(Staged)
    ->ArgName("bytes")
    ->Arg(4 << 10)
    ->Arg(1 << 20)
    ->Arg(256 << 20)
    ->Iterations(1)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace weft
