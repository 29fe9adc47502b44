// The tests of a CUDA device. They run on a GPU, and on the fake driver.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "weft/base/testing.h"
#include "weft/tensor/copy.h"
#include "weft/tensor/cuda/device.h"
#include "weft/tensor/cuda/driver.h"
#include "weft/tensor/cuda/test_streams.h"
#include "weft/tensor/cuda/testing.h"
#include "weft/tensor/dlpack.h"
#include "weft/tensor/test_bytes.h"

namespace weft::cuda {
namespace {

using ::absl::StatusCode;
using ::weft::testing::Capture;
using ::weft::testing::FailsWith;
using Gate = ::weft::testing::HostFunctionGate;
using ::weft::testing::RandomBytes;

constexpr absl::Duration kLong = absl::Minutes(1);

// More than goes round the ring of pinned buffers once, and not a multiple of
// anything.
constexpr size_t kLarge = (9 << 20) + 12345;

const Driver& Cu() { return *LoadDriver(); }

void* CurrentContext() {
  void* context = nullptr;
  EXPECT_EQ(Cu().CtxGetCurrent(&context), Result::kSuccess);
  return context;
}

void* ContextOf(Device& gpu) {
  void* context = nullptr;
  EXPECT_OK(gpu.RunAsCurrent([&] {
    context = CurrentContext();
    return absl::OkStatus();
  }));
  return context;
}

CUstream_st* Native(void* stream) { return static_cast<CUstream_st*>(stream); }

enum class Place { kPageable, kPinned, kGpu, kSecondGpu };

// Memory that is written and read with the driver's own copies.
class Buffer {
 public:
  Buffer(Device& gpu, Place place, const std::string& content)
      : gpu_(gpu), size_(content.size()) {
    memory_ = (place == Place::kPageable ? Device::Host().Allocate(size_)
               : place == Place::kPinned ? gpu.AllocatePinned(size_)
                                         : gpu.Allocate(size_))
                  .value();
    Move(content.data(), data());
  }

  char* data() const { return static_cast<char*>(memory_.get()); }

  std::string Read() const {
    std::string content(size_, '?');
    Move(data(), content.data());
    return content;
  }

 private:
  void Move(const void* from, void* to) const {
    EXPECT_OK(gpu_.RunAsCurrent([&] {
      EXPECT_EQ(Cu().MemcpyAsync(to, from, size_, nullptr), Result::kSuccess);
      return CheckDriver("copying", Cu().StreamSynchronize(nullptr));
    }));
  }

  Device& gpu_;
  size_t size_;
  std::shared_ptr<void> memory_;
};

class CudaTest : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSIGN_GPU_OR_SKIP(gpu_, 0);
    ASSERT_OK_AND_ASSIGN(stream_, gpu_->NewStream());
  }

  Device* gpu_ = nullptr;
  std::unique_ptr<Stream> stream_;
};

TEST_F(CudaTest, EachGpuIsOneObjectWithItsOwnIdentity) {
  EXPECT_EQ(GetDevice(0).value(), gpu_);
  EXPECT_EQ(gpu_->name(), "cuda:0");
  EXPECT_THAT(std::string(gpu_->hardware_id()),
              ::testing::MatchesRegex("[-0-9a-f]{36}/cuda/[0-9a-fA-F:.]{12,}"));
  EXPECT_FALSE(gpu_->IsPeer(Device::Host()));
  ASSERT_OK_AND_ASSIGN(const int count, CountDevices());
  for (const int index : {-1, count}) {
    EXPECT_THAT(GetDevice(index),
                FailsWith(StatusCode::kOutOfRange,
                          absl::StrCat("no cuda:", index,
                                       ": this process sees ", count)));
  }
}

TEST_F(CudaTest, AllocatesAlignedMemoryOfTheRightKind) {
  for (const auto& [allocate, kind] :
       {std::pair(&Device::Allocate, MemoryType::kDevice),
        std::pair(&Device::AllocatePinned, MemoryType::kHost)}) {
    EXPECT_EQ((gpu_->*allocate)(0).value(), nullptr);
    ASSERT_OK_AND_ASSIGN(const auto first, (gpu_->*allocate)(1));
    ASSERT_OK_AND_ASSIGN(const auto second, (gpu_->*allocate)(65));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(second.get()) % 64, 0u);
    MemoryType type = MemoryType::kUnknown;
    PointerAttribute attribute = PointerAttribute::kMemoryType;
    void* answer = &type;
    ASSERT_OK(gpu_->RunAsCurrent([&] {
      return CheckDriver(
          "", Cu().PointerGetAttributes(1, &attribute, &answer, first.get()));
    }));
    EXPECT_EQ(type, kind);
  }
}

TEST_F(CudaTest, ExhaustionLeavesNoTrace) {
  EXPECT_THAT(gpu_->Allocate(size_t{1} << 42),
              FailsWith(StatusCode::kResourceExhausted,
                        "cannot allocate 4398046511104 bytes: on cuda:0"));
  EXPECT_OK(gpu_->Allocate(1));
}

TEST_F(CudaTest, CopiesNothingBetweenNullPointers) {
  EXPECT_OK(gpu_->Copy(nullptr, nullptr, 0));
  EXPECT_OK(stream_->Copy(nullptr, nullptr, 0));
}

class DirectionTest
    : public CudaTest,
      public ::testing::WithParamInterface<std::tuple<Place, Place>> {};

TEST_P(DirectionTest, CopiesExactlyTheBytesAskedFor) {
  const auto [source, target] = GetParam();
  ASSIGN_GPU_OR_SKIP(Device* const sender, source == Place::kSecondGpu);
  ASSIGN_GPU_OR_SKIP(Device* const receiver, target == Place::kSecondGpu);
  std::mt19937 random(7);
  for (const size_t bytes : {size_t{1}, size_t{70001}, kLarge}) {
    for (Stream* const stream : {static_cast<Stream*>(nullptr), stream_.get(),
                                 &gpu_->default_stream()}) {
      const std::string content = RandomBytes(bytes + 64, random());
      std::string expected(bytes + 64, '#');
      const Buffer from(*sender, source, content);
      const Buffer to(*receiver, target, expected);
      const size_t skipped = random() % 64;
      const size_t offset = random() % 64;
      if (stream == nullptr) {
        ASSERT_OK(gpu_->Copy(from.data() + skipped, to.data() + offset, bytes));
      } else {
        ASSERT_OK(
            stream->Copy(from.data() + skipped, to.data() + offset, bytes));
        ASSERT_OK(stream->Synchronize(kLong));
      }
      expected.replace(offset, bytes, content, skipped, bytes);
      EXPECT_TRUE(to.Read() == expected) << bytes << " bytes on " << stream;
    }
  }
}

std::string NameDirection(
    const ::testing::TestParamInfo<std::tuple<Place, Place>>& info) {
  constexpr const char* kNames[] = {"Pageable", "Pinned", "Gpu", "SecondGpu"};
  return absl::StrCat(kNames[static_cast<int>(std::get<0>(info.param))], "To",
                      kNames[static_cast<int>(std::get<1>(info.param))]);
}

const auto kPlaces = ::testing::Values(Place::kPageable, Place::kPinned,
                                       Place::kGpu, Place::kSecondGpu);
INSTANTIATE_TEST_SUITE_P(Cuda, DirectionTest,
                         ::testing::Combine(kPlaces, kPlaces), NameDirection);

TEST_F(CudaTest, AStreamCopiesLaterAndInOrderThroughEveryKindOfMemory) {
  const std::string poison(kLarge, '#');
  std::vector<Buffer> chain;
  for (const Place place :
       {Place::kPageable, Place::kGpu, Place::kPageable, Place::kPageable,
        Place::kGpu, Place::kGpu, Place::kPinned, Place::kPageable}) {
    chain.emplace_back(*gpu_, place, poison);
  }
  // The first staged copy pins memory, for which CUDA may wait.
  ASSERT_OK(stream_->Copy(chain[0].data(), chain[1].data(), 1));
  ASSERT_OK(stream_->Synchronize(kLong));

  Gate gate(*stream_);
  ASSERT_OK_AND_ASSIGN(const auto opened, stream_->Record());
  for (size_t i = 1; i < chain.size(); ++i) {
    ASSERT_OK(stream_->Copy(chain[i - 1].data(), chain[i].data(), kLarge));
  }
  EXPECT_FALSE(opened->Reached().value());
  const std::string content = RandomBytes(kLarge, 1);
  content.copy(chain.front().data(), kLarge);
  gate.Open();
  ASSERT_OK(stream_->Synchronize(kLong));
  EXPECT_EQ(std::memcmp(chain.back().data(), content.data(), kLarge), 0);
}

TEST_F(CudaTest, NothingWaitsForTheDefaultStream) {
  const std::string content = RandomBytes(kLarge, 2);
  const std::string poison(kLarge, '#');
  std::string back = poison;
  const Buffer first(*gpu_, Place::kGpu, poison);
  const Buffer second(*gpu_, Place::kGpu, poison);
  const Buffer pinned(*gpu_, Place::kPinned, poison);

  Gate gate(gpu_->default_stream());
  ASSERT_OK_AND_ASSIGN(const auto opened, gpu_->default_stream().Record());
  ASSERT_OK(gpu_->Copy(content.data(), first.data(), kLarge));
  ASSERT_OK(gpu_->Copy(first.data(), second.data(), kLarge));
  ASSERT_OK(gpu_->Copy(second.data(), back.data(), kLarge));
  ASSERT_OK(stream_->Copy(second.data(), pinned.data(), kLarge));
  ASSERT_OK(stream_->Synchronize(kLong));
  EXPECT_FALSE(opened->Reached().value());
  gate.Open();
  EXPECT_TRUE(back == content);
  EXPECT_TRUE(pinned.Read() == content);
}

TEST_F(CudaTest, ATimeoutOnlyEndsTheWait) {
  Gate gate(*stream_);
  ASSERT_OK_AND_ASSIGN(const auto event, stream_->Record());
  stream_.reset();
  for (const auto timeout : {absl::ZeroDuration(), absl::Milliseconds(20)}) {
    EXPECT_THAT(event->Wait(timeout),
                FailsWith(StatusCode::kDeadlineExceeded, "not finished"));
  }
  std::vector<std::jthread> waiters;
  waiters.reserve(4);
  for (int i = 0; i < 4; ++i) {
    waiters.emplace_back([&] { EXPECT_OK(event->Wait(kLong)); });
  }
  gate.Open();
  waiters.clear();
  EXPECT_TRUE(event->Reached().value());
}

TEST_F(CudaTest, AWaitOutlivesItsEventAndThatEventsReuse) {
  ASSERT_OK_AND_ASSIGN(const auto follower, gpu_->NewStream());
  ASSERT_OK_AND_ASSIGN(const auto idle, gpu_->NewStream());
  Gate gate(*stream_);
  ASSERT_OK_AND_ASSIGN(auto event, stream_->Record());
  ASSERT_OK(follower->WaitFor(*event));
  void* const handle = event->native_handle();
  event.reset();
  ASSERT_OK_AND_ASSIGN(event, idle->Record());
  EXPECT_EQ(event->native_handle(), handle);

  EXPECT_THAT(follower->Synchronize(absl::Milliseconds(20)),
              FailsWith(StatusCode::kDeadlineExceeded, ""));
  gate.Open();
  EXPECT_OK(follower->Synchronize(kLong));
}

TEST_F(CudaTest, TakesTheHostsEvents) {
  ASSERT_OK_AND_ASSIGN(const auto event,
                       Device::Host().default_stream().Record());
  EXPECT_OK(stream_->WaitFor(*event));
}

TEST_F(CudaTest, AWrappedStreamIsTheSameQueueAndIsNotDestroyed) {
  auto* const handle = Native(stream_->native_handle());
  ASSERT_OK_AND_ASSIGN(auto wrapped, WrapStream(*gpu_, handle));
  EXPECT_EQ(&wrapped->device(), gpu_);
  Gate gate(*stream_);
  EXPECT_THAT(wrapped->Synchronize(absl::Milliseconds(5)),
              FailsWith(StatusCode::kDeadlineExceeded, ""));
  wrapped.reset();
  gate.Open();
  EXPECT_OK(stream_->Synchronize(kLong));

  const auto special = [](uintptr_t number) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is never followed.
    return reinterpret_cast<CUstream_st*>(number);
  };
  for (CUstream_st* const legacy : {special(0), special(kStreamLegacy)}) {
    EXPECT_EQ(WrapStream(*gpu_, legacy).value()->native_handle(),
              gpu_->default_stream().native_handle());
  }
  EXPECT_THAT(WrapStream(*gpu_, special(kStreamPerThread)),
              FailsWith(StatusCode::kInvalidArgument, "on each thread"));
  EXPECT_THAT(
      WrapStream(Device::Host(), handle),
      FailsWith(StatusCode::kInvalidArgument, "a stream of cuda on host"));
}

// Calls each method, and so moves bytes to `gpu` and back in both ways.
void Exercise(Device& gpu, uint32_t seed) {
  const std::string content = RandomBytes(kLarge / 4, seed);
  std::string back(content.size(), '#');
  ASSERT_OK_AND_ASSIGN(const auto memory, gpu.Allocate(content.size()));
  ASSERT_OK_AND_ASSIGN(const auto pinned, gpu.AllocatePinned(content.size()));
  ASSERT_OK_AND_ASSIGN(const auto stream, gpu.NewStream());
  ASSERT_OK(gpu.Copy(content.data(), memory.get(), content.size()));
  ASSERT_OK(gpu.Copy(memory.get(), pinned.get(), content.size()));
  ASSERT_OK(stream->Copy(memory.get(), back.data(), content.size()));
  ASSERT_OK_AND_ASSIGN(const auto event, stream->Record());
  ASSERT_OK(gpu.default_stream().WaitFor(*event));
  ASSERT_OK(gpu.default_stream().Synchronize(kLong));
  EXPECT_TRUE(back == content);
  EXPECT_EQ(std::memcmp(pinned.get(), content.data(), content.size()), 0);
}

// There are more of them than rings of pinned buffers.
TEST_F(CudaTest, ManyThreadsWorkAtOnceAndAreLeftWithoutAContext) {
  std::vector<std::jthread> threads;
  threads.reserve(10);
  for (uint32_t seed = 0; seed < 10; ++seed) {
    threads.emplace_back([&, seed] {
      Exercise(*gpu_, seed);
      EXPECT_EQ(CurrentContext(), nullptr);
    });
  }
}

TEST_F(CudaTest, LeavesAnotherGpuCurrent) {
  ASSIGN_GPU_OR_SKIP(Device* const second, 1);
  EXPECT_NE(second->hardware_id(), gpu_->hardware_id());
  EXPECT_THAT(WrapStream(*second, Native(stream_->native_handle())),
              FailsWith(StatusCode::kInvalidArgument, "belongs to cuda:0"));

  void* const own = ContextOf(*gpu_);
  void* const other = ContextOf(*second);
  std::jthread([&] {
    ASSERT_EQ(Cu().CtxSetCurrent(other), Result::kSuccess);
    Exercise(*gpu_, 1);
    EXPECT_EQ(CurrentContext(), other);
    EXPECT_EQ(gpu_->RunAsCurrent([&] {
      EXPECT_EQ(CurrentContext(), own);
      return absl::AbortedError("the body's own");
    }),
              absl::AbortedError("the body's own"));
    EXPECT_EQ(CurrentContext(), other);
    EXPECT_OK(second->RunAsCurrent(
        [&] { return CheckDriver("", Cu().CtxSetCurrent(own)); }));
    EXPECT_EQ(CurrentContext(), other);
  }).join();
}

// More ranges than one launch takes, of any length and alignment.
TEST_F(CudaTest, PoisonCoversExactlyItsRangesAndOnlyIfTheWordDiffers) {
  constexpr size_t kRoom = 20000;
  constexpr size_t kRanges = 70;
  const std::string content = RandomBytes(kRoom * kRanges, 3);
  const uint64_t word = 0x0123456789abcdef;
  const Buffer found(*gpu_, Place::kGpu,
                     {reinterpret_cast<const char*>(&word), sizeof(word)});
  const auto* const at = reinterpret_cast<const uint64_t*>(found.data());
  std::mt19937 random(11);
  for (const Place place : {Place::kGpu, Place::kPinned}) {
    const Buffer memory(*gpu_, place, content);
    std::string poisoned = content;
    std::vector<absl::Span<std::byte>> ranges;
    for (size_t i = 0; i < kRanges; ++i) {
      const size_t start = i * kRoom + random() % 100;
      const size_t size = i < 3 ? i : random() % (kRoom - 100);
      ranges.emplace_back(reinterpret_cast<std::byte*>(memory.data()) + start,
                          size);
      poisoned.replace(start, size, size, '\xff');
    }
    ASSERT_OK(stream_->PoisonUnless(at, word, ranges));
    ASSERT_OK(stream_->Synchronize(kLong));
    EXPECT_TRUE(memory.Read() == content);
    ASSERT_OK(stream_->PoisonUnless(at, word ^ (uint64_t{1} << 40), ranges));
    ASSERT_OK(stream_->Synchronize(kLong));
    EXPECT_TRUE(memory.Read() == poisoned);
  }

  const Buffer memory(*gpu_, Place::kGpu, content);
  const size_t size = content.size() - 2;
  ASSERT_OK(stream_->Poison(
      {{reinterpret_cast<std::byte*>(memory.data()) + 1, size}}));
  ASSERT_OK(stream_->Synchronize(kLong));
  EXPECT_TRUE(memory.Read() ==
              content.front() + std::string(size, '\xff') + content.back());
}

TEST_F(CudaTest, RefusesAStreamInCaptureAndSpoilsNoCapture) {
  const Buffer remote(*gpu_, Place::kGpu, "weft");
  ASSERT_OK_AND_ASSIGN(const auto earlier, stream_->Record());
  const auto refused = FailsWith(StatusCode::kFailedPrecondition,
                                 "does not support stream capture");
  Capture capture(*stream_);
  EXPECT_THAT(stream_->CheckNotCapturing(), refused);
  EXPECT_THAT(stream_->Record(), refused);
  EXPECT_THAT(stream_->WaitFor(*earlier), refused);
  EXPECT_THAT(stream_->Copy("warp", remote.data(), 4), refused);
  EXPECT_OK(WrapStream(*gpu_, Native(stream_->native_handle())));
  // As a group's threads do, at any time.
  std::jthread([&] {
    EXPECT_OK(earlier->Wait(kLong));
    std::string back(4, '#');
    EXPECT_OK(gpu_->Copy(remote.data(), back.data(), 4));
    EXPECT_EQ(back, "weft");
  }).join();
  EXPECT_EQ(capture.End(), Result::kSuccess);
  EXPECT_OK(stream_->Synchronize(kLong));
}

TEST_F(CudaTest, TensorsCrossBetweenGpusOnEitherOnesStream) {
  ASSIGN_GPU_OR_SKIP(Device* const second, 1);
  std::vector<int32_t> values = {1, 2, 3};
  std::vector<int32_t> back(3);
  const Tensor here = Tensor::Empty(DType::kInt32, {3}, *gpu_).value();
  const Tensor there = Tensor::Empty(DType::kInt32, {3}, *second).value();
  for (Stream* const stream : {stream_.get(), &second->default_stream()}) {
    values[0] += 10;
    ASSERT_OK(Copy(Tensor::Borrow(absl::MakeSpan(values)), here));
    ASSERT_OK(Copy(here, there, *stream));
    ASSERT_OK(stream->Synchronize(kLong));
    ASSERT_OK(Copy(there, Tensor::Borrow(absl::MakeSpan(back))));
    EXPECT_EQ(back, values);
  }
}

TEST_F(CudaTest, TensorsGoThroughDLPack) {
  const Tensor tensor = Tensor::Empty(DType::kFloat16, {2, 3}, *gpu_).value();
  DLManagedTensorVersioned* const managed = ToDLPack(tensor);
  EXPECT_EQ(managed->dl_tensor.device.device_type, kDLCUDA);
  ASSERT_OK_AND_ASSIGN(const Tensor back, FromDLPack(managed, GetDevice));
  EXPECT_EQ(back.ToString(), "float16[2, 3] on cuda:0");
  EXPECT_EQ(back.data(), tensor.data());
}

}  // namespace
}  // namespace weft::cuda
