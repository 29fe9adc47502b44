#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "weft/base/testing.h"
#include "weft/job/job.h"
#include "weft/job/vendors.h"
#include "weft/testing/fakes/nccl.h"
#include "weft/testing/fakes/vendor.h"
#include "weft/testing/harness/launch.h"

namespace weft::testing {
namespace {

using ::testing::ElementsAre;
using enum absl::StatusCode;

std::shared_ptr<ccl::Vendor> Gpus(std::vector<int> gpus) {
  return std::make_shared<fake::Nvidia>(std::move(gpus));
}

// "device, backend" for each rank, when its host has the next `count` GPUs.
std::vector<std::string> Choices(
    const Layout& layout, int count,
    const std::function<void(JobOptions&)>& edit = [](JobOptions&) {}) {
  std::vector<std::string> choices(layout.size());
  AsThreads(layout, [&](JobOptions options) {
    std::vector<int> gpus(count);
    const int host = layout.hosts.empty() ? layout.clusters[options.rank] - 'a'
                                          : layout.hosts[options.rank] - '0';
    std::iota(gpus.begin(), gpus.end(), host * count);
    options.vendor = Gpus(gpus);
    options.device = {};
    edit(options);
    ASSERT_OK_AND_ASSIGN(const auto job, Job::Create(options));
    choices[options.rank] =
        std::string(job->device().name()) + ", " + job->world().backend_name();
  });
  return choices;
}

TEST(Accelerator, TheRanksOfAHostTakeItsDevicesInTurn) {
  EXPECT_THAT(
      Choices({.clusters = "aaa", .hosts = "010"}, 2),
      ElementsAre("cuda:0, nccl, with heter(shm, gloo) for host memory",
                  "cuda:2, nccl, with heter(solo, gloo) for host memory",
                  "cuda:1, nccl, with heter(shm, gloo) for host memory"));
}

TEST(Accelerator, RanksThatShareACardStage) {
  EXPECT_THAT(Choices({.clusters = "aaa"}, 2),
              ElementsAre("cuda:0, shm", "cuda:1, shm", "cuda:0, shm"));
}

TEST(Accelerator, AClusterWithARankOnTheHostStagesAndAnotherNeedNot) {
  EXPECT_THAT(
      Choices({.clusters = "aab"}, 2,
              [](JobOptions& options) {
                if (options.rank == 0) options.device.kind = "host";
              }),
      ElementsAre(
          "host, heter(shm, gloo)", "cuda:0, heter(shm, gloo)",
          "cuda:3, heter(nccl, gloo), with heter(solo, gloo) for host memory"));
}

TEST(Accelerator, ABackendThatIsNamedIsTheOneUsed) {
  EXPECT_THAT(Choices({.clusters = "aa", .backends = {BackendKind::kGloo}}, 2),
              ElementsAre("cuda:0, gloo", "cuda:1, gloo"));
  // So NCCL gets to say itself that it refuses two ranks on one GPU.
  AsThreads({.clusters = "aa", .backends = {BackendKind::kNccl}},
            [](JobOptions options) {
              options.vendor = Gpus({0});
              options.device = {};
              EXPECT_THAT(Job::Create(options),
                          FailsWith(kInternal, "ncclCommInitRank failed"));
            });
}

// NCCL takes them for one GPU, though each has a UUID of its own.
TEST(Accelerator, TheMigSlicesOfOneGpuStage) {
  EXPECT_THAT(
      Choices({.clusters = "aa"}, 2,
              [](JobOptions& options) { options.vendor = Gpus({6, 7}); }),
      ElementsAre("cuda:6, shm", "cuda:7, shm"));
}

TEST(Accelerator, WhatIsMissingIsAnErrorOnlyIfItWasAskedFor) {
  const auto none = Gpus({});
  const auto one = Gpus({0});
  ASSERT_OK_AND_ASSIGN(const auto job, Job::Create({.vendor = none}));
  EXPECT_EQ(&job->device(), &Device::Host());
  EXPECT_THAT(Job::Create({.device = {"gpu"}, .vendor = none}),
              FailsWith(kFailedPrecondition,
                        "WEFT_DEVICE asks for gpu, but there is no GPU"));
  EXPECT_THAT(
      Job::Create({.backend = BackendKind::kNccl, .vendor = none}),
      FailsWith(kFailedPrecondition, "WEFT_BACKEND is nccl, but there is no"));
  EXPECT_THAT(Job::Create({.device = {"gpu", 3}, .vendor = one}),
              FailsWith(kOutOfRange, "no such GPU"));

  fake::SetVersion(2708);
  EXPECT_THAT(Job::Create({.backend = BackendKind::kNccl, .vendor = one}),
              FailsWith(kFailedPrecondition, "is NCCL 2.7.8"));
  ASSERT_OK_AND_ASSIGN(const auto staging, Job::Create({.vendor = one}));
  EXPECT_EQ(staging->world().backend_name(), "solo");
  fake::SetVersion(22907);
}

TEST(Accelerator, AVendorThatWasLeftOutSaysHowToBuildWithIt) {
  for (const KnownVendor& known : KnownVendors()) {
    if (known.Link().ok()) continue;
    const auto advice =
        FailsWith(kFailedPrecondition,
                  "with --config=" + std::string(known.device == "cuda"
                                                     ? known.device
                                                     : Name(known.backend)));
    EXPECT_THAT(Job::Create({.backend = known.backend}), advice);
    EXPECT_THAT(Job::Create({.device = {std::string(known.device)}}), advice);
  }
}

TEST(Accelerator, ABackendAndADeviceMustBeOneVendors) {
  EXPECT_THAT(
      Job::Create({.backend = BackendKind::kHccl, .device = {"mlu"}}),
      FailsWith(kInvalidArgument,
                "WEFT_BACKEND is hccl, but WEFT_DEVICE is mlu, not npu"));
  EXPECT_THAT(Job::Create({.backend = BackendKind::kHccl, .vendor = Gpus({0})}),
              FailsWith(kInvalidArgument, "the library for cuda:0 is nccl"));
}

TEST(Accelerator, IsNamedAsPeopleTypeIt) {
  const auto parse = [](const char* text) {
    const DeviceChoice choice = DeviceChoice::Parse(text).value();
    return choice.kind + std::to_string(choice.index.value_or(-1));
  };
  EXPECT_EQ(parse(" CPU\r\n"), "host-1");
  EXPECT_EQ(parse("Cuda"), "cuda-1");
  EXPECT_EQ(parse("CUDA: 3"), "cuda3");
  EXPECT_EQ(parse("2"), "gpu2");
  EXPECT_EQ(parse("Ascend:1"), "npu1");
  EXPECT_EQ(parse("ROCm"), "hip-1");
  for (const KnownVendor& known : KnownVendors()) {
    EXPECT_EQ(DeviceChoice::Parse(known.device).value().kind, known.device);
  }
  for (const char* wrong : {"cuda:", "cuda:-1", "sim", "0,1"}) {
    EXPECT_THAT(DeviceChoice::Parse(wrong),
                FailsWith(kInvalidArgument, "expected auto, host"));
  }
}

}  // namespace
}  // namespace weft::testing
